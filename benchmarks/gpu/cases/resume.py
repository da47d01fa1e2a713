"""A run that is killed and resumed, against one that is left alone."""

import multiprocessing
import os
import signal
from itertools import count
from typing import Any

from safetensors.torch import load_file
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

import glotta
from benchmarks.gpu import small
from benchmarks.gpu.bench import Bench, Figures, faults
from benchmarks.gpu.plain import distance
from benchmarks.gpu.synthetic import Language, write_records
from benchmarks.gpu.weights import write_config, write_model
from glotta.runs.folder import RunFolder

_SAVED_AT, _KILLED_AT, _STEPS = 4, 6, 8
_ROUNDING = 1e-3  # a GPU sums in no fixed order. A resume without the optimizer's state is ten times as far off.


def kill_and_resume(bench: Bench, kind: str) -> Figures:
    method = "spawn" if multiprocessing.get_start_method() == "spawn" else "fork"  # CUDA has not started here yet
    doomed = multiprocessing.get_context(method).Process(target=_train_until_killed, args=(bench, kind))
    doomed.start()
    doomed.join()
    if doomed.exitcode != -signal.SIGKILL:
        raise RuntimeError(f"The run ended with status {doomed.exitcode} before it was killed.")
    recipe, saved = _recipe(bench, kind), RunFolder(bench.folder / "run").checkpoint_steps()
    with small.logged() as lines:
        resumed = glotta.train(recipe)
    whole, again = (glotta.train(recipe, [f"output={bench.folder / name}"]) for name in ("whole", "again"))
    error, repeat_error = (distance(_weights(run), _weights(whole)) for run in (resumed, again))
    losses = small.losses_of(resumed.folder)
    return {"weight_error": error, "repeat_error": repeat_error, "losses": losses} | faults(
        {
            f"the killed run left the checkpoints {saved}": saved != [_SAVED_AT],
            "the run began again": any(f"step 1/{_STEPS}" in line for line in lines),
            "steps are missing from the metrics, or there twice": len(losses) != _STEPS,
            "the resumed run ends with other weights": not error <= 3 * repeat_error + _ROUNDING,
            "the loss does not fall": not losses[-1] < losses[0],
        }
    )


def _train_until_killed(bench: Bench, kind: str) -> None:
    shape = small.shape_for(bench)
    language, chats = Language(shape["vocab_size"]), small.chats_for(bench)
    (write_model if kind == "lora" else write_config)(bench.folder / "base", shape)
    records = language.chats(40, chats) if kind == "lora" else language.documents(400, chats.answer)
    write_records(bench.folder / "data.jsonl", records)
    steps = count(1)

    def die(*_: object) -> None:
        if next(steps) == _KILLED_AT:
            os.kill(os.getpid(), signal.SIGKILL)

    register_optimizer_step_post_hook(die)
    glotta.train(_recipe(bench, kind))


def _recipe(bench: Bench, kind: str) -> dict[str, Any]:
    base, train = bench.folder / "base", {"steps": _STEPS, "batch_size": 4}
    if kind == "lora":
        sections = {"lora": {"dropout": 0.1}, "train": train | {"learning_rate": 2e-3}}
    else:
        sections = {"model": {"base": None, "config": str(base)}, "train": train | {"optimizer": "muon"}}
        sections["data"] = {"max_length": 32 if bench.rehearse else 256}
    return bench.recipe(base, bench.folder / "data.jsonl", checkpoint={"every": _SAVED_AT}, **sections)


def _weights(run: glotta.TrainResult) -> dict[str, Tensor]:
    return {name: tensor for file in run.model.glob("*.safetensors") for name, tensor in load_file(file).items()}
