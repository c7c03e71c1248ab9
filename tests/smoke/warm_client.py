"""Stands in for the training interpreter: has warm_server.py do the work, and ends the way that it ended."""

import json
import os
import socket
import sys

address, python, *argv = sys.argv[1:]
if argv[1].endswith("fetch"):  # The hub libraries read their variables when they are imported.
    os.execv(python, [python, *argv])
with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
    server.connect(address)
    socket.send_fds(server, [json.dumps({"argv": argv, "env": dict(os.environ)}).encode()], [1, 2])
    status = int(server.recv(16))
if status < 0:
    os.kill(os.getpid(), -status)
sys.exit(status)
