"""The real Ollama, serving on loopback from a folder of its own, with its cloud features off."""

import json
import os
import shutil
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager

import pytest

needs_ollama = pytest.mark.skipif(not shutil.which("ollama"), reason="Ollama is not on the PATH")


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def request(port, path, body=None):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    data = None if body is None else json.dumps(body).encode()
    try:
        with opener.open(f"http://127.0.0.1:{port}{path}", data, timeout=300) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        raise ConnectionError(error.read().decode()) from None


@contextmanager
def running(command, port, health, log, environment=None):
    """Run a server until the block ends. The block begins once the server answers at the path `health`."""
    with log.open("w") as output, subprocess.Popen(command, env=environment, stdout=output, stderr=output) as server:
        try:
            deadline = time.monotonic() + 120
            while not _answers(port, health):
                assert server.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield
        finally:
            server.terminate()


def _answers(port, path):
    try:
        return bool(request(port, path))
    except OSError:
        return False


class Ollama:
    def __init__(self, folder):
        self.port, self.log = free_port(), folder / "ollama.log"
        self.environment = {key: value for key, value in os.environ.items() if not key.startswith("OLLAMA_")} | {
            "HOME": str(folder),
            "OLLAMA_MODELS": str(folder / "models"),
            "OLLAMA_HOST": f"127.0.0.1:{self.port}",
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_MAX_LOADED_MODELS": "1",
        }

    def serving(self):
        return running(["ollama", "serve"], self.port, "/api/version", self.log, self.environment)

    def create(self, folder):
        """Import an export by its Modelfile, as the model that `chat` talks to."""
        command = ["ollama", "create", "exported", "-f", folder / "Modelfile"]
        done = subprocess.run(command, env=self.environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def chat(self, messages, tools=None, new_tokens=1, context=512, **fields):
        options = {
            "temperature": 0,
            "repeat_penalty": 1,
            "num_predict": new_tokens,
            "num_ctx": context,
            "num_thread": 1,
        }
        body = {"model": "exported", "messages": messages, "tools": tools, "stream": False, "options": options}
        return request(self.port, "/api/chat", body | {"truncate": False} | fields)

    def prompt(self, messages, tools=None):
        """The text that the model is given, before any BOS is added."""
        return self.chat(messages, tools, _debug_render_only=True)["_debug_info"]["rendered_template"]
