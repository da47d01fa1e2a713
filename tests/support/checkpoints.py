"""Runs that have stopped halfway, and the models that checkpoints stand for."""

import json
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

import glotta
from glotta.api.command.interim import with_model_files
from glotta.api.command.scope import command_scope
from glotta.runs import SavedCheckpoint
from glotta.training.checkpointing import Checkpointer
from tests.support import tiny


def checkpoint_of(run, step):
    return Path(run, "checkpoints", f"step-{step:08d}")


def stopped_at(step, recipe, *overrides, **options):
    """The folder of a run that is interrupted just after it has saved `step`."""
    save = Checkpointer.save

    def save_and_stop(self, position, identity):
        save(self, position, identity)
        if position.step == step:
            raise KeyboardInterrupt

    with mock.patch.object(Checkpointer, "save", save_and_stop), pytest.raises(KeyboardInterrupt):
        glotta.train(recipe, overrides, **options)
    return Path(glotta.load_recipe(recipe, overrides).output)


def once_it_is_open(action):
    """Within the block, `action` comes between the opening of a checkpoint's files and the first read from them."""
    verify, pending = SavedCheckpoint.verify, [action]

    def act_and_verify(self, describe):
        while pending:
            pending.pop()()
        verify(self, describe)

    return mock.patch.object(SavedCheckpoint, "verify", act_and_verify)


def files_of(folder):
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in [folder, *folder.rglob("*")]}


@contextmanager
def written_out(model):
    with command_scope():
        yield with_model_files(model) / "model"


def assert_is_the_model_of(checkpoint, run):
    """Every weight is the same to the bit, and every other file says the same."""

    def settings(folder):
        files = (file for file in folder.iterdir() if file.suffix != ".safetensors")
        return {
            f.name: json.loads(f.read_text(), object_hook=_unordered) if f.suffix == ".json" else f.read_bytes()
            for f in files
        }

    with written_out(checkpoint) as folder:
        tiny.assert_same_weights(folder.parent, run)
        ours, theirs = settings(folder), settings(Path(run, "model"))
    ours["provenance.json"]["planned_steps"] = None  # the best step may be an early one
    assert ours == theirs


def _unordered(fields):
    """peft writes its sets of modules in any order."""
    return {key: sorted(v) if key.endswith("_modules") and isinstance(v, list) else v for key, v in fields.items()}
