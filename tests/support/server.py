"""A loopback server that answers like the Hugging Face hub, TF-Hub and AllenAI's bucket."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "a" * 40


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(f"{self.command} {self.path}")
        if error := self.server.get_error(self.path):
            status, headers = error
            self.send_response(status)
            for name, value in (headers | {"Content-Length": "0"}).items():
                self.send_header(name, value)
            self.end_headers()
            return
        content = self.find_content(unquote(urlsplit(self.path).path))
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(404 if content is None else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", self.server.commit)
        if content is None:
            self.send_header("X-Error-Code", "EntryNotFound" if self.find_repo() else "RepoNotFound")
        self.end_headers()
        if self.command != "HEAD":
            cut, self.server.cut_short = self.server.cut_short, max(self.server.cut_short - 1, 0)
            self.wfile.write(body[: len(body) // 2] if cut else body)

    do_HEAD = do_POST = do_GET

    def find_repo(self):
        return next((files for name, files in self.server.repos.items() if f"/{name}" in self.path), None)

    def find_content(self, path):
        if self.path in self.server.files:
            return self.server.files[self.path]
        if (files := self.find_repo()) is None:
            return None
        if match := re.search(r"/resolve/[^/]+/(.+)", path):
            return files.get(match[1])
        directories = {name.rpartition("/")[0] for name in files} - {""}
        entries = [{"type": "directory", "path": name, "oid": COMMIT} for name in directories] + [
            {"type": "file", "path": name, "size": len(x), "oid": hashlib.sha1(x).hexdigest()}
            for name, x in files.items()
        ]
        if match := re.search(r"/tree/[^/]+/?(.*)", path):
            is_recursive = "recursive=true" in self.path.lower()
            inside = [
                x
                for x in entries
                if x["path"].startswith(match[1]) and (is_recursive or x["path"].rpartition("/")[0] == match[1])
            ]
            return inside or None
        if "/paths-info/" in path:
            requested = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            return [entry for entry in entries if entry["path"] in requested]
        name = re.search(r"/api/\w+/([^/]+/[^/]+)", path)[1]
        return {"id": name, "sha": self.server.commit, "siblings": [{"rfilename": file} for file in files]}

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_models():
    """Fill `files` (by URL path) and `repos` (by hub id, then by file name). Truncates `cut_short` responses.

    `get_error(path)` may return the status and headers of an error response.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.repos, server.requests, server.cut_short = {}, {}, [], 0
        server.commit, server.get_error = COMMIT, lambda path: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()
