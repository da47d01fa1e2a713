"""A stand-in for the Hugging Face hub on the loopback interface, which the real client talks to."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit


class LocalHub(ThreadingHTTPServer):
    """`fault` is None, "stall", "hang up" or an HTTP status. It strikes the paths that contain `faulty_paths`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.newest, self.commits, self.requests = {}, {}, []
        self.fault, self.faulty_paths, self.closing = None, "/", threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def publish(self, repository, folder):
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        files = (file for file in folder.rglob("*") if file.is_file())
        self.commits[commit] = {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}
        self.newest[repository] = commit
        return commit


def _entries(files):
    """Each file and folder by its path, as the hub's API describes it."""
    folders = {str(folder) for name in files for folder in PurePosixPath(name).parents[:-1]}
    return {name: {"type": "directory", "path": name, "oid": "0" * 40} for name in folders} | {
        name: {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
        for name, content in files.items()
    }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        fault = hub.fault if hub.faulty_paths in path else None
        if fault == "stall":
            hub.closing.wait()
        elif fault != "hang up":
            self._send(*((fault, b"", {"Retry-After": "60"}) if fault else self._answer(path)))

    do_HEAD = do_POST = do_GET

    def _answer(self, path):
        path = re.sub(r"^/(api/models|api/datasets|datasets)", "", path)
        match = re.fullmatch(r"/([^/]+/[^/]+)(?:/(revision|tree|paths-info|resolve)/([^/]+)/?(.*))?", path)
        if not match or match[1] not in self.server.newest:
            return 404, b"", {"X-Error-Code": "RepoNotFound"}
        repository, verb, revision, name = match.groups()
        commit = self.server.newest[repository] if revision in (None, "main") else revision
        if (files := self.server.commits.get(commit)) is None:
            return 404, b"", {"X-Error-Code": "RevisionNotFound"}
        entries = _entries(files)
        if name and (name not in entries or (name in files) != (verb == "resolve")):
            return 404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
        if verb == "resolve":
            return 200, files[name], {"ETag": entries[name]["oid"], "X-Repo-Commit": commit}
        if verb == "tree":
            is_deep, folder = "recursive=true" in self.path.lower(), PurePosixPath(name)
            depth = None if is_deep else 1
            answer = [entry for path, entry in entries.items() if folder in PurePosixPath(path).parents[:depth]]
        elif verb == "paths-info":
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            answer = [entries[path] for path in asked if path in entries]
        else:
            answer = {"id": repository, "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        return 200, json.dumps(answer).encode(), {}

    def _send(self, status, body, headers):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass
