"""The Hub's API and downloads, on loopback, for repositories whose main branch a test can move."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

_API = re.compile(r"/api/(?:models|datasets)/(\w+/\w+)(?:/(revision|tree|paths-info)/([^/]+)/?(.*))?")
_FILE = re.compile(r"(?:/datasets)?/(\w+/\w+)/(resolve)/([^/]+)/(.+)")


class MockHub:
    def __init__(self):
        self.commits, self.downloads = {}, []
        self.busy = 0
        """How many of the next calls to the API get a 503."""

    def push(self, repository, files):
        """`files` are bytes, by name."""
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[repository, commit] = self.commits[repository, "main"] = (commit, files)
        return commit

    def answer(self, method, address, body):
        """Its status, headers and body."""
        path = unquote(urlsplit(address).path)
        if self.busy and _API.fullmatch(path):
            self.busy -= 1
            return 503, {}, b""
        route = _API.fullmatch(path) or _FILE.fullmatch(path)
        if not route or (route[1], route[3] or "main") not in self.commits:
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        repository, action, name = route[1], route[2], route[4]
        commit, files = self.commits[repository, route[3] or "main"]
        listing = [
            {"type": "file", "path": n, "size": len(d), "oid": hashlib.sha1(d).hexdigest()} for n, d in files.items()
        ]
        if action == "resolve" and name in files:
            self.downloads += [(repository, commit, name)] if method == "GET" else []
            return 200, {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(files[name]).hexdigest()}"'}, files[name]
        if action in ("resolve", "tree") and name:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
        if action == "paths-info":
            listing = [entry for entry in listing if entry["path"] in parse_qs(body.decode()).get("paths", ())]
        siblings = [{"rfilename": each, "size": len(data)} for each, data in files.items()]
        info = {"id": repository, "sha": commit, "siblings": siblings}
        return 200, {}, json.dumps(listing if action in ("tree", "paths-info") else info).encode()

    @contextmanager
    def served(self):
        hub = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, headers, body = hub.answer(self.command, self.path, sent)
                if span := status == 200 and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
                    status, body = 206, body[int(span[1]) : int(span[2]) + 1 if span[2] else None]
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else body)

            do_HEAD = do_POST = do_GET

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}"
            finally:
                server.shutdown()
