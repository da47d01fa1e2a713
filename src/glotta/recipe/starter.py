"""Writes a starter recipe for some data, with a few keys that are chosen to suit the data and the base."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from glotta.console import counted
from glotta.recipe.commented import Setting, commented_yaml
from glotta.recipe.schema import OBJECTIVE_TITLES, PREFERENCE_OBJECTIVE, Source

Kind = Literal["document", "conversation", "pair"]

_STEPS_PER_EPOCH = 50  # at least, if the data allows: a schedule needs some steps to mean anything
_SHORTEST_LIMIT = 256
_LONGEST_WINDOW = 1024
_LONGEST_CONVERSATION = 8192
_USUAL_EVAL_EVERY = 100
_PREFERENCE_TUNING = f"Preference tuning ({OBJECTIVE_TITLES[PREFERENCE_OBJECTIVE].short})"


@dataclass(frozen=True)
class Survey:
    """The kind and the lengths of a source's first records."""

    source: Source
    kind: Kind
    lengths: list[int]  # of the records that were read, in tokens, ascending
    bad_records: int
    share_read: float

    @property
    def records(self) -> int:
        return round(len(self.lengths) / self.share_read)

    @property
    def tokens(self) -> int:
        return round(sum(self.lengths) / self.share_read)

    def percentile(self, percent: int) -> int:
        return self.lengths[math.ceil(len(self.lengths) * percent / 100) - 1]


@dataclass(frozen=True)
class Base:
    """The facts about the base model that a starter recipe depends on."""

    name: str
    is_default: bool
    context: int | None = None
    is_adapter: bool = False
    is_masked: bool = False


def default_base(kind: Kind) -> str:
    return "HuggingFaceTB/SmolLM2-135M" + ("" if kind == "document" else "-Instruct")


def starter_recipe(survey: Survey, base: Base) -> str:
    """The recipe for the surveyed data, as commented YAML."""
    source, is_text = survey.source, survey.kind == "document"
    max_length = _window(survey, base) if is_text else _limit(survey, base)
    examples = math.ceil(survey.tokens / max_length.value) if is_text else survey.records
    why_base = "the default: small enough for a laptop, and mostly English; see --base" if base.is_default else ""
    settings = [
        Setting("output", f"runs/{_run_name(survey.source.path)}", "relative to this file"),
        Setting("model.base", base.name, why_base),
        *_lora(survey, base),
        Setting("data.train", source.model_dump(exclude_none=True) if source.columns else source.path),
        max_length,
        *([Setting("data.on_bad_record", "skip", _why_skip(survey))] if survey.bad_records else []),
        *_training(survey, base, examples),
    ]
    return commented_yaml(_heading(survey, base), settings)


def _heading(survey: Survey, base: Base) -> Iterator[str]:
    job = {"document": "Continued pretraining", "conversation": "Chat tuning", "pair": _PREFERENCE_TUNING}
    size = f"{counted(survey.records, survey.kind)}, about {int(float(f'{survey.tokens:.2g}')):,} tokens"
    yield f"{job[survey.kind]} on {size}{', judging by the start of the data' if survey.share_read < 1 else ''}."
    yield "Save this file, see what it would learn with `glotta check FILE`, and run it with `glotta train FILE`."
    if survey.kind == "document" and not base.is_masked:
        yield (
            "To start from scratch instead, run `glotta tokenizer train DATA --vocab-size 16000 --output tokenizer` "
            "beside this file, and write:"
        )
        yield "  model: {architecture: llama, size: 30m, init: zero_outputs, tokenizer: ./tokenizer}"


def _lora(survey: Survey, base: Base) -> Iterator[Setting]:
    if base.is_adapter:
        yield Setting("lora", {}, "the base is an adapter, which trains on as it is")
    elif survey.kind != "document":
        yield Setting("lora.rank", 16, "without lora, every weight trains")


def _window(survey: Survey, base: Base) -> Setting:
    """A max_length for documents: a power of two that holds nine in ten of them, within the limits."""
    length = _within(_power_of_two_above(survey.percentile(90)), _LONGEST_WINDOW, base)
    return Setting("data.max_length", length, "documents are joined and cut into windows this long, so none is lost")


def _limit(survey: Survey, base: Base) -> Setting:
    """A max_length for conversations: generous, since nothing is padded, but not set by a few outliers."""
    wanted = _power_of_two_above(min(survey.lengths[-1], 2 * survey.percentile(99)))
    limit = _within(wanted, _LONGEST_CONVERSATION, base)
    over = sum(length > limit for length in survey.lengths)
    cut = f"{over:,} of the {len(survey.lengths):,} read may be cut" if over else "all that were read fit"
    typical = f"the median is about {survey.percentile(50):,} tokens and the longest {survey.lengths[-1]:,}"
    return Setting("data.max_length", limit, f"{typical}: {cut}")


def _training(survey: Survey, base: Base, examples: int) -> Iterator[Setting]:
    if survey.kind == "pair":
        yield Setting("train.objective", PREFERENCE_OBJECTIVE, "without it, the chosen answers alone are learned")
    elif base.is_masked:
        yield Setting("train.objective", "masked", "the base is an encoder")
    epochs = 1 if survey.kind != "conversation" or examples >= 10_000 else 2 if examples >= 1000 else 3
    batch_size = min(max(_power_of_two_above(examples // _STEPS_PER_EPOCH + 1) // 2, 4), 64)
    steps = epochs * math.ceil(examples / batch_size)
    yield Setting("train.epochs", epochs, "little data bears repeating" if epochs > 1 else "")
    yield Setting("train.batch_size", batch_size, f"about {counted(steps, 'step')} in all")
    if steps < 4 * _USUAL_EVAL_EVERY:
        yield Setting("train.eval_every", max(steps // 4, 5))


def _why_skip(survey: Survey) -> str:
    return f"found {counted(survey.bad_records, 'bad record')}; `glotta check` lists them all"


def _within(length: int, most: int, base: Base) -> int:
    return min(max(length, _SHORTEST_LIMIT), most, base.context or most)


def _power_of_two_above(number: int) -> int:
    """The smallest power of two that is at least `number`."""
    return 1 << (max(number, 1) - 1).bit_length()


def _run_name(path: str) -> str:
    """The last part of the path that is no pattern, without its suffixes."""
    names = (part.partition(".")[0] for part in reversed(Path(path).parts))
    return next((name for name in names if re.fullmatch(r"[^*?\[/]+", name)), "first")
