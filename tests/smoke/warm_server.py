"""Runs in the training interpreter: import the libraries once, then fork for each request of warm_client.py."""

import gc
import json
import os
import runpy
import signal
import socket
import sys
import threading
import traceback

import bitsandbytes  # noqa: F401
import faults
from transformers import Gemma4ForConditionalGeneration, conversion_mapping  # noqa: F401


def run_as_python(first, *rest):
    if first == "-c":
        exec(rest[0], {"__name__": "__main__"})
    elif first == "-m":
        sys.argv = list(rest)
        runpy.run_module(rest[0], run_name="__main__")
    else:
        sys.argv, sys.path[0] = [first, *rest], os.path.dirname(first)
        runpy.run_path(first, run_name="__main__")


def work(request, streams):
    for number, stream in enumerate(streams, 1):
        os.dup2(stream, number)
    os.environ.update(request["env"])
    os.chdir(request["folder"])
    status = 1
    try:
        for name in os.environ.get("FAULTS", "").split():
            getattr(faults, name)()
        run_as_python(*request["argv"])
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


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
    conversion_mapping.get_checkpoint_conversion_mapping("gemma4")  # It compiles a thousand patterns, once.
    gc.freeze()
    print("ready", flush=True)
    while True:
        with server.accept()[0] as client:
            if not os.fork():
                try:
                    supervise(client)
                finally:
                    os._exit(1)
