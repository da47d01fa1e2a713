import os
import sys
from functools import cache
from unittest import mock

import pytest
import yaml

# Tests run side by side, on models too small to gain from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_ignore_collect(collection_path, config):
    """A machine with a GPU need not have what the other tests import."""
    is_other = collection_path.match("test_*.py") and "@pytest.mark.gpu" not in collection_path.read_text("utf-8")
    return True if is_other and config.option.markexpr == "gpu" else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("there is no CUDA device")


@pytest.fixture(autouse=True)
def _own_environment():
    """DeepSpeed and the peers leave variables behind, by which a later test would take itself for a launched rank."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("GLOTTA_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def _short_answers_in_reports(request, monkeypatch):
    """A random model never stops, so hundreds of runs would each write out the longest answers."""
    if "glotta.training.progress.sample_answers" in sys.modules and request.path.parent.name != "reporting":
        monkeypatch.setattr("glotta.training.progress.sample_answers._NEW_TOKENS", 2)


@pytest.fixture(scope="session")
def base_model(tmp_path_factory):
    """The folder of a tiny model of the given architecture, with a ChatML tokenizer."""
    from tests.support import tiny

    return cache(lambda architecture="llama": tiny.save_model(tmp_path_factory.mktemp(architecture), architecture))


@pytest.fixture
def recipe_for(tmp_path, base_model):
    """Writes records and a recipe that trains on them, and returns the recipe's path."""
    from tests.support import tiny

    def write(records=None, base=None, **sections):
        tiny.write_jsonl(tmp_path / "data.jsonl", tiny.chats(12) if records is None else records)
        recipe = {
            "output": "run",
            "model": {"base": str(base or base_model())},
            "data": {"train": "data.jsonl", "validation": 0, "max_length": 256},
            "train": {"batch_size": 4, "precision": "fp32"},
            "log": {"every": 1, "to": []},
        }
        for name, section in sections.items():
            recipe[name] = recipe.get(name, {}) | section if isinstance(section, dict) else section
        (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe, allow_unicode=True), encoding="utf-8")
        return tmp_path / "recipe.yaml"

    return write


@pytest.fixture
def cluster(tmp_path_factory, monkeypatch):
    from tests.support.slurm import running_cluster

    with running_cluster(tmp_path_factory.mktemp("slurm"), monkeypatch):
        yield


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process. Returns its exit status, standard output and standard error."""
    from glotta.cli import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return stopped.value.code, *capsys.readouterr()

    return run
