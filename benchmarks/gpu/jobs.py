"""The three jobs that are timed. On a card smaller than an H100 they lose layers and examples, but no width."""

from collections.abc import Callable
from dataclasses import dataclass

import glotta
from benchmarks.gpu import shapes, small
from benchmarks.gpu.bench import GB, Bench
from benchmarks.gpu.shapes import Shape
from benchmarks.gpu.synthetic import TINY_CHATS, Chats, Language, Lengths, Record
from benchmarks.harness import REPOSITORY

_STEPS = 20_000  # of which a few are run. What glotta chooses, compiling for one, depends on how long a job is.
_FULL_CARD = 80 * GB
_SHARE_FOR_WEIGHTS = 0.45  # of the card, with their gradients and the optimizer's state
_BYTES_FOR_A_WEIGHT = {"chat": 2, "qlora": 0.6, "pretraining": 16}

# Vietnamese takes Llama 2 about three tokens a word, so that many answers reach the recipe's 512.
_VIETNAMESE = Chats(0, Lengths(50, 0.6, 150), Lengths(250, 0.7, 500))
_WEB_PAGES = Lengths(500, 1.0, 20_000)


@dataclass(frozen=True)
class Job:
    shape: Shape
    recipe: glotta.Recipe
    records: Callable[[Language, int], list[Record]]  # for so many examples


def job_for(bench: Bench, name: str) -> Job:
    return {"chat": _chat, "qlora": _qlora, "pretraining": _pretraining}[name](bench.of(f"{name}/glotta"))


def _chat(bench: Bench) -> Job:
    recipe = _recipe(bench, lora={"rank": 16}, train={"batch_size": _batch_size(bench, 48)})
    kind = small.chats_for(bench)
    return Job(_fitted(bench, shapes.LLAMA_3_8B), recipe, lambda language, number: language.chats(number, kind))


def _qlora(bench: Bench) -> Job:
    small.require_package("bitsandbytes")
    ours = _recipe(bench, train={"batch_size": 4 if bench.rehearse else 8}).model_dump(mode="json", exclude_unset=True)
    overrides = [f"output={ours['output']}", f"model.base={ours['model']['base']}", "data.validation=0"]
    overrides += [f"data.train={ours['data']['train'][0]['path']}", "log.every=1", "log.to=[]"]
    overrides += [f"train.{key}={value}" for key, value in ours["train"].items()]
    recipe = glotta.load_recipe(REPOSITORY / "recipes" / "vi-instructions-qlora.yaml", overrides)
    kind = Chats(0, TINY_CHATS.question, TINY_CHATS.answer) if bench.rehearse else _VIETNAMESE
    return Job(_fitted(bench, shapes.LLAMA_2_7B), recipe, lambda language, number: language.chats(number, kind))


def _pretraining(bench: Bench) -> Job:
    """With the peer's optimizer. Muon's steps take a little longer, and far fewer are needed."""
    length, lengths = (64, TINY_CHATS.answer) if bench.rehearse else (2048, _WEB_PAGES)
    recipe = _recipe(
        bench,
        model={"base": None, "config": str(inputs_of(bench).folder / "base")},
        data={"max_length": length},
        train={"batch_size": _batch_size(bench, 32), "optimizer": "adamw"},
    )
    return Job(
        _fitted(bench, shapes.TINYLLAMA_1B),
        recipe,
        lambda language, number: language.documents(int(number * length / lengths.median), lengths),
    )


def inputs_of(bench: Bench) -> Bench:
    return bench.of(f"{_job_of(bench)}/inputs")


def _job_of(bench: Bench) -> str:
    return bench.case.partition("/")[0]


def _recipe(bench: Bench, train: dict[str, object], **sections: object) -> glotta.Recipe:
    inputs, train = inputs_of(bench).folder, train | {"steps": _STEPS, "compile": "auto"}
    return glotta.load_recipe(bench.recipe(inputs / "base", inputs / "data.jsonl", train=train, **sections))


def _fitted(bench: Bench, shape: Shape) -> Shape:
    room = _SHARE_FOR_WEIGHTS * bench.card.memory_bytes / _BYTES_FOR_A_WEIGHT[_job_of(bench)]
    return shapes.TINY if bench.rehearse else shapes.cut_to(shape, room)


def _batch_size(bench: Bench, on_a_full_card: int) -> int:
    return 4 if bench.rehearse else round(on_a_full_card * min(1, bench.card.memory_bytes / _FULL_CARD))
