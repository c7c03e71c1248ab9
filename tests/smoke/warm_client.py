"""Stands in for the training interpreter: has warm_server.py do the work, and ends the way that it ended."""

import json
import os
import socket
import sys

address, python, *argv = sys.argv[1:]
if any(word.endswith(".fetch") for word in argv):  # The hub libraries read their variables when they are imported.
    os.execv(python, [python, *argv])
with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
    server.connect(address)
    request = {"argv": [word for word in argv if word != "-u"], "env": dict(os.environ), "folder": os.getcwd()}
    socket.send_fds(server, [json.dumps(request).encode()], [1, 2])
    status = int(server.recv(16))
if status < 0:
    os.kill(os.getpid(), -status)
sys.exit(status)
