"""Runs in the training interpreter: import the libraries once, then fork for each request of warm_client.py."""

import gc
import json
import os
import runpy
import signal
import socket
import sys
import threading

import bitsandbytes  # noqa: F401
import faults
from transformers import Gemma4ForConditionalGeneration  # noqa: F401


def work(request, streams):
    for number, stream in enumerate(streams, 1):
        os.dup2(stream, number)
    os.environ.update(request["env"])
    for name in os.environ.get("FAULTS", "").split():
        getattr(faults, name)()
    sys.argv = request["argv"]
    runpy.run_path(sys.argv[0], run_name="__main__")


def supervise(connection):
    message, streams, _flags, _address = socket.recv_fds(connection, 1 << 20, 2)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if not (worker := os.fork()):
        work(json.loads(message), streams)

    def follow_client():
        connection.recv(1)
        os.kill(worker, signal.SIGKILL)

    threading.Thread(target=follow_client, daemon=True).start()
    connection.send(str(os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])).encode())


with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
    server.bind(sys.argv[1])
    server.listen()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()
    print("ready", flush=True)
    while True:
        with server.accept()[0] as client:
            if not os.fork():
                try:
                    supervise(client)
                finally:
                    os._exit(1)
