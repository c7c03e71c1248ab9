"""A stand-in for the Hugging Face hub, on the loopback interface."""

import hashlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "c" * 40
LARGE = 100_000  # Larger files are in Git LFS, and are served from another address.


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}  # Id -> name -> bytes.
        self.refusal = (401, "RepoNotFound")  # For any other id. None: never answer.
        self.plain = False  # Like some mirrors, it lists only names, and serves large files itself.
        self.paths = []
        self.offsets = []  # Where each request for a large file began.
        self.breaks = []  # For each such request in turn, what to do in place of sending its last bytes.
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

    def send_large(self, content):
        if self.command == "HEAD":
            tags = [("ETag", f'"{hashlib.sha256(content).hexdigest()}"'), ("X-Repo-Commit", COMMIT)]
            self.reply(200, content, tags)
            return
        offset = int(re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", "bytes=0-"))[1])
        self.server.offsets.append(offset)
        self.send_response(206 if offset else 200)
        self.send_header("Content-Length", len(content) - offset)
        self.send_header("Content-Range", f"bytes {offset}-{len(content) - 1}/{len(content)}")
        self.end_headers()
        at_break = self.server.breaks.pop(0) if self.server.breaks else None
        self.wfile.write(content[offset : -1000 if at_break else None])
        if at_break:
            at_break(self.connection)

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
        lfs = {
            file: dict.fromkeys(("oid", "sha256"), hashlib.sha256(content).hexdigest())
            | {"size": len(content), "pointerSize": 130}
            for file, content in files.items()
            if len(content) > LARGE
        }
        if name and name not in files:
            return self.reply(404, headers=[("X-Error-Code", "EntryNotFound"), ("X-Repo-Commit", COMMIT)])
        if verb == "stored" or (verb == "resolve" and name in lfs and self.server.plain):
            return self.send_large(files[name])
        if verb == "resolve" and name in lfs:
            linked = [("X-Linked-Etag", f'"{lfs[name]["oid"]}"'), ("X-Linked-Size", len(files[name]))]
            address = f"http://localhost:{self.server.server_port}/{repository}/stored/{COMMIT}/{name}"
            return self.reply(302, headers=[*linked, ("X-Repo-Commit", COMMIT), ("Location", address)])
        if verb == "resolve":
            return self.reply(200, files[name], [("ETag", f'"{oids[name]}"'), ("X-Repo-Commit", COMMIT)])
        listing = [
            {
                "type": "file",
                "path": file,
                "rfilename": file,
                "size": len(content),
                "oid": oids[file],
                "lfs": lfs.get(file),
            }
            for file, content in files.items()
        ]
        siblings = [{"rfilename": file} for file in files] if self.server.plain else listing
        answer = listing if verb == "tree" else {"id": repository, "sha": COMMIT, "siblings": siblings}
        return self.reply(200, json.dumps(answer).encode())

    do_HEAD = do_GET
