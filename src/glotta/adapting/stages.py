"""The stages of a plan, each as an ordinary recipe."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from glotta.adapting.plan import REPLAY_SHARE, SHORT_RUN_TOKENS, AdaptationPlan
from glotta.adapting.request import Request
from glotta.adapting.splitting import Split, splits_in
from glotta.planning import NEW_TOKEN_RATE
from glotta.recipe import Recipe, Setting, anchored, commented_yaml, load_recipe
from glotta.runs import AdaptationFolder

# The learning rates were tuned on a model of this hidden size. Wider ones need lower rates.
_TUNED_WIDTH = 576
_FULL_RATE = 1e-4  # for pretraining every weight
_FULL_RATE_WITH_NEW_TOKENS = 1.5e-4
_CHAT_RATE = 5e-4
_CHAT_ROWS_RATE = 5e-3  # for the embedding rows of the chat template's tokens
_LORA_RATE = 2e-4
_TEACHER_WEIGHT = 8  # about that at which the replay's mean loss counts as much as the text's
_LEAST_CHAT_STEPS = 40


@dataclass(frozen=True)
class Stage:
    name: str  # of its recipe and of its run folder
    merged_base: str | None  # the folder that the model before it is merged into first, if that is an adapter
    recipe: str


def stages_of(plan: AdaptationPlan, request: Request, folder: AdaptationFolder) -> list[Stage]:
    steps = [
        ("rows", plan.rows_tokens, "The rows of the new tokens learn, while all else is frozen.", _rows),
        ("pretrain", plan.pretrain_tokens, "The model goes on with its pretraining, in the new language.", _pretrain),
        ("chat", plan.chat_tokens, "The model learns to answer, and to stop.", _chat),
    ]
    base = _movable(str(folder.extended) if plan.new_tokens else request.base.name, folder)
    is_adapter = not plan.new_tokens and request.base.base is not None
    stages: list[Stage] = []
    for kind, tokens, purpose, settings_of in (step for step in steps if step[1]):
        name = f"{len(stages) + 1}-{kind}"
        merged = f"{name}-base" if is_adapter else None
        settings = [
            Setting("output", name),
            Setting("model.base", f"./{merged}", f"{base}, merged") if merged else Setting("model.base", base),
            *_opening(plan, request),
            *settings_of(plan, request, folder),
            Setting("train.tokens", tokens),
            Setting("checkpoint.keep", 2),
        ]
        advice = f"Edit it if you like. `glotta adapt` runs it as it stands, as does `glotta train {name}.yaml`."
        stages.append(Stage(name, merged, commented_yaml([purpose, advice], _in_order(settings))))
        base, is_adapter = f"./{name}", any(setting.key == "lora.rank" for setting in settings)
    return stages


def trial_recipe(plan: AdaptationPlan, request: Request, text: Split, tokens: int) -> Recipe:
    """The pretraining stage for a budget of `tokens`, on the base and the text alone, to time."""
    settings = [*_opening(plan, request), *_on_text(plan, tokens, str(text.train)), *_what_trains(plan)]
    tree: dict[str, Any] = {
        "output": "unused",
        "model": {"base": request.base.full_model.name},
        "train": {"tokens": tokens},
    }
    for key, value, _ in _in_order(settings):
        tree.setdefault(key.partition(".")[0], {})[key.partition(".")[2]] = value
    return load_recipe(tree)


def _movable(model: str, folder: AdaptationFolder) -> str:
    return f"./{_inside(Path(model), folder)}" if Path(model).is_relative_to(folder.path) else model


def _opening(plan: AdaptationPlan, request: Request) -> list[Setting]:
    return [
        Setting("model.quantize", plan.quantize),
        Setting("model.trust_remote_code", request.trust_remote_code or None),
        Setting("model.allow_pickle", request.allow_pickle or None),
    ]


def _rows(plan: AdaptationPlan, request: Request, folder: AdaptationFolder) -> list[Setting]:
    return [
        Setting("model.train_only", "new_tokens"),
        *_on_text(plan, plan.rows_tokens, _inside(splits_in(folder.data)[0].train, folder)),
        Setting("train.learning_rate", NEW_TOKEN_RATE),
    ]


def _pretrain(plan: AdaptationPlan, request: Request, folder: AdaptationFolder) -> list[Setting]:
    text, others = _inside(splits_in(folder.data)[0].train, folder), _replays(plan, request, folder)
    if plan.continuation_share:
        others.append({"path": _inside(folder.continuations, folder), "weight": plan.continuation_share})
    mixture = [{"path": text, "weight": round(1 - REPLAY_SHARE - plan.continuation_share, 6)}, *others]
    skips = bool(request.replay and request.replay.skip_bad_records and request.replayed_chats)
    return [
        *_on_text(plan, plan.pretrain_tokens, mixture if others else text),
        Setting("data.on_bad_record", "skip" if skips else None),
        *_what_trains(plan),
    ]


def _replays(plan: AdaptationPlan, request: Request, folder: AdaptationFolder) -> list[dict[str, Any]]:
    """The sources that hold the model to what it knows, with equal shares."""
    paths = [_inside(folder.own_replay, folder)] if plan.own_replay_tokens else []
    paths += [_inside(splits_in(folder.data)[1].train, folder)] if request.replayed_text else []
    paths += anchored([source.path for source in request.replayed_chats], Path.cwd(), "data.train")
    taught = {"teacher": _movable(request.base.name, folder), "teacher_weight": _TEACHER_WEIGHT}
    return [
        {"path": path, "weight": round(REPLAY_SHARE / len(paths), 6)} | (taught if plan.has_teacher else {})
        for path in paths
    ]


def _inside(path: Path, folder: AdaptationFolder) -> str:
    return path.relative_to(folder.path).as_posix()


def _what_trains(plan: AdaptationPlan) -> list[Setting]:
    if not plan.trains_every_weight:
        why = "the weights are quantized" if plan.quantize else "training every weight would not fit in memory"
        return [Setting("lora.rank", 64, why), Setting("train.learning_rate", _LORA_RATE)]
    settings = []
    rate = _rate(_FULL_RATE_WITH_NEW_TOKENS if plan.rows_tokens else _FULL_RATE, plan)
    settings.append(Setting("train.learning_rate", rate, "higher rates forget more"))
    settings.append(Setting("train.new_token_learning_rate", NEW_TOKEN_RATE if plan.rows_tokens else None))
    if plan.pretrain_tokens < SHORT_RUN_TOKENS:
        why = "a short run meets few old words, and pushes the others down"
        settings.append(Setting("train.embedding_learning_rate", rate / 4, why))
    return settings


def _chat(plan: AdaptationPlan, request: Request, folder: AdaptationFolder) -> list[Setting]:
    assert request.chat
    conversations = plan.chat_tokens / plan.tokens_per_chat
    batch = max(1, min(int(conversations / _LEAST_CHAT_STEPS), max(8, round(math.sqrt(conversations) / 4))))
    rows_rate = _rate(_CHAT_ROWS_RATE, plan) if plan.learns_chat_tokens else None
    return [
        Setting("lora.rank", 16),
        Setting("data.train", anchored([source.path for source in request.chat.sources], Path.cwd(), "data.train")),
        Setting("data.on_bad_record", "skip" if request.chat.skip_bad_records else None),
        Setting("data.validation", 4 if 40 <= plan.chats < 200 else None, "the report shows answers to these"),
        Setting("train.batch_size", batch),
        Setting("train.learning_rate", _rate(_CHAT_RATE, plan)),
        Setting("train.embedding_learning_rate", rows_rate, "for the template's tokens"),
        Setting("checkpoint.every", _interval(conversations / batch)),
    ]


def _on_text(plan: AdaptationPlan, tokens: int, sources: object) -> list[Setting]:
    """The data, batch and checkpoint settings of a stage that trains on `tokens` tokens of plain text."""
    length, batch = plan.window(tokens)
    return [
        Setting("data.train", sources),
        Setting("data.validation", 0 if tokens < SHORT_RUN_TOKENS else None, "held-out text is scored at the end"),
        Setting("data.max_length", length),
        Setting("train.batch_size", batch),
        Setting("checkpoint.every", _interval(tokens / (batch * length))),
    ]


def _rate(tuned: float, plan: AdaptationPlan) -> float:
    """The learning rate `tuned`, lowered for a model that is wider than the one that it was tuned on."""
    return float(f"{tuned * min(1, math.sqrt(_TUNED_WIDTH / plan.width)):.2g}")


def _interval(steps: float) -> int:
    """The steps between checkpoints: a tenth of the run, and at least 10."""
    return max(10, round(steps / 10))


def _in_order(settings: list[Setting]) -> list[Setting]:
    """The settings that have a value, sorted by recipe section."""
    order = ["output", "model", "lora", "data", "train", "checkpoint"]
    given = (setting for setting in settings if setting.value is not None)
    return sorted(given, key=lambda setting: order.index(setting.key.partition(".")[0]))
