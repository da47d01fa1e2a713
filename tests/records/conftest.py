import logging
from pathlib import Path

import pytest

from glotta.console import log
from glotta.recipe import Source
from glotta.records import read_records


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files into a temporary working directory, so that messages name them briefly."""
    monkeypatch.chdir(tmp_path)

    def write(name, content=""):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Source(path=name)

    return write


@pytest.fixture
def read(write):
    return lambda name, content: list(read_records(write(name, content)))


@pytest.fixture
def logged():
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    log.addHandler(handler)
    yield lines
    log.removeHandler(handler)
