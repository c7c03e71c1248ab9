"""A stand-in for the Hugging Face hub, on the loopback interface."""

import hashlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "c" * 40


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}  # Id -> name -> bytes.
        self.refusal = (401, "RepoNotFound")  # For any other id. None: never answer.
        self.paths = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in [("Content-Length", len(body)), *headers]:
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.paths.append(path)
        parts = re.fullmatch(r"/(?:api/)?(?:models/|datasets/)?([^/]+/[^/]+)(?:/(\w+)/\w+/?(.*))?", path)
        repository, verb, name = parts.groups() if parts else (None, None, None)
        if (files := self.server.repositories.get(repository)) is None:
            if not self.server.refusal:
                return time.sleep(60)
            return self.reply(self.server.refusal[0], headers=[("X-Error-Code", self.server.refusal[1])])
        oids = {file: hashlib.sha1(content).hexdigest() for file, content in files.items()}
        if name and name not in files:
            return self.reply(404, headers=[("X-Error-Code", "EntryNotFound"), ("X-Repo-Commit", COMMIT)])
        if verb == "resolve":
            return self.reply(200, files[name], [("ETag", f'"{oids[name]}"'), ("X-Repo-Commit", COMMIT)])
        listing = [
            {"type": "file", "path": file, "rfilename": file, "size": len(content), "oid": oids[file]}
            for file, content in files.items()
        ]
        answer = listing if verb == "tree" else {"id": repository, "sha": COMMIT, "siblings": listing}
        return self.reply(200, json.dumps(answer).encode())

    do_HEAD = do_GET
