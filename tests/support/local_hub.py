"""A stand-in for the Hugging Face hub on the loopback interface, which the real client talks to."""

import base64
import hashlib
import json
import os
import re
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

from huggingface_hub import constants, hf_api

TOKEN = "hf_local"


class LocalHub(ThreadingHTTPServer):
    """`fault` is None, "stall", "hang up" or an HTTP status. It strikes the paths that contain `faulty_paths`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.newest, self.commits, self.requests = {}, {}, []
        self.private, self.role = set(), "write"
        self.fault, self.faulty_paths, self.closing = None, "/", threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def publish(self, repository, folder):
        files = (file for file in folder.rglob("*") if file.is_file())
        return self.commit(repository, {file.relative_to(folder).as_posix(): file.read_bytes() for file in files})

    def commit(self, repository, files):
        commit = self.newest[repository] = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit] = files
        return commit

    def files(self, repository):
        return self.commits[self.newest[repository]]


@contextmanager
def as_the_hub(home, monkeypatch):
    """The client has read its settings by now, so they are changed in it and for new processes."""
    with LocalHub() as server:
        files = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        for key, value in {"ENDPOINT": server.url, "HUGGINGFACE_CO_URL_TEMPLATE": files}.items():
            monkeypatch.setattr(constants, key, value)
        monkeypatch.setattr(hf_api.api, "endpoint", server.url)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(home / "token"))
        monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(home / "modules"))
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.delenv("HF_TOKEN", raising=False)
        os.environ.update(HF_ENDPOINT=server.url, HF_HOME=str(home), HF_HUB_CACHE=constants.HF_HUB_CACHE)
        os.environ.update(HF_HUB_OFFLINE="0", HF_HUB_DISABLE_TELEMETRY="1")
        yield server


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
            self._send(*((fault, b"", {"Retry-After": "60"}) if fault else self._write(path) or self._answer(path)))

    do_HEAD = do_POST = do_GET

    def _write(self, path):
        """The answer to a request of an upload, or None to any other. Every file is sent within the commit."""
        hub = self.server
        if not (
            match := re.fullmatch(
                r"/api/(whoami-v2|repos/create|validate-yaml)|/api/models/(.+)/(preupload|commit)/main", path
            )
        ):
            return None
        verb, repository = match[1] or match[3], match[2]
        lines = [json.loads(line) for line in self.rfile.read(int(self.headers["Content-Length"] or 0)).splitlines()]
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, b"{}", {}
        status, answer = 200, {"name": "me", "auth": {"accessToken": {"role": hub.role}}}
        if verb == "repos/create":
            repository = "{organization}/{name}".format(**lines[0])
            status, answer = 409 if repository in hub.newest else 200, {"url": f"{hub.url}/{repository}"}
            if status == 200:
                hub.commit(repository, {})
                hub.private |= {repository} if lines[0].get("visibility") == "private" else set()
        elif verb == "preupload":
            answer = {"files": [file | {"uploadMode": "regular", "shouldIgnore": False} for file in lines[0]["files"]]}
        elif verb == "commit":
            changed = {line["value"]["path"]: line["value"].get("content") for line in lines[1:]}
            kept = {name: content for name, content in hub.files(repository).items() if name not in changed}
            added = {name: base64.b64decode(content) for name, content in changed.items() if content is not None}
            commit = hub.commit(repository, kept | added)
            answer = {"commitOid": commit, "commitUrl": f"{hub.url}/{repository}/commit/{commit}"}
        return status, json.dumps(answer).encode(), {}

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
            answer["private"] = repository in self.server.private
        return 200, json.dumps(answer).encode(), {}

    def _send(self, status, body, headers):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass
