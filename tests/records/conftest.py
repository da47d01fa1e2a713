import json
import logging
from pathlib import Path

import pytest

from glotta.api.command.scope import command_scope
from glotta.console import log
from glotta.recipe.schema import Source
from glotta.records.reading import read_records


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files into a temporary working directory, so that messages name them briefly."""
    monkeypatch.chdir(tmp_path)

    def write(name, content="", **keys):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Source(path=name, **keys)

    with command_scope():
        yield write


@pytest.fixture
def read(write):
    return lambda name, content, **keys: list(read_records(write(name, content, **keys)))


@pytest.fixture
def parse(read):
    return lambda *rows, **keys: read("a.jsonl", "\n".join(map(json.dumps, rows)), **keys)


@pytest.fixture
def logged():
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    log.addHandler(handler)
    yield lines
    log.removeHandler(handler)
