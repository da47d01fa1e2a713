"""All the data of a run: its sources tokenized, and split into training and validation."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from glotta.console import log
from glotta.data.holdout import hold_out, whole
from glotta.data.notes import report_notes
from glotta.data.store import Kind, Manifest, Store
from glotta.data.tokenizing import source_kind, tokenize
from glotta.data.views import Examples
from glotta.errors import UserError
from glotta.recipe import Data, Source, decided
from glotta.storage import fingerprint
from glotta.tokenizer import RunTokenizer

_RECORDS_OF = {"text": "documents", "chat": "conversations", "pairs": "pairs of a chosen and a rejected answer"}
_DEFAULT_FRACTION = 0.02  # held out when data.validation is "auto"
_DEFAULT_MOST_TOKENS = 500_000  # about the most that is then held out
_DEFAULT_LEAST_EXAMPLES = 50  # with fewer, nothing is then held out
_ONCE_MISREAD = (
    *("has_marks", "has_reasoning", "has_tools", "has_tool_results"),
    *("left_out", "chosen_only", "split_by_turn", "closed_reasoning", "from_spreadsheet"),
)


@dataclass(frozen=True)
class Corpus:
    """The training and validation examples of a run, by source."""

    train: list[Examples]
    validation: list[Examples]
    held_out: float | None  # the fraction or count, unless validation has sources of its own

    @property
    def counts(self) -> Counter[str]:
        """How many of the training records were cut, dropped, skipped and so on."""
        return sum((source.store.manifest.counts for source in self.train), Counter())

    @property
    def features(self) -> set[str]:
        """The template features that its conversations use, such as tools and system turns."""
        noted = (key for source in self.train + self.validation for key in +source.store.manifest.counts)
        return {key.removeprefix("has_") for key in noted if key.startswith("has_")}

    @property
    def longest(self) -> int:
        """The tokens in the longest training example."""
        return max(source.longest for source in self.train)

    @property
    def has_prompts(self) -> bool:
        """Whether any training example is a prompt with its answer, and not running text."""
        return any(source.store.manifest.kind != "text" for source in self.train)

    def fingerprints(self) -> dict[str, str]:
        """A hash of the tokens, for each key of the recipe that names data."""
        return {key: fingerprint([each.fingerprint for each in part]) for key, part in self._manifests().items()}

    def file_fingerprints(self) -> dict[str, str]:
        """The same for the files that the tokens were made from."""
        return {key: fingerprint([each.source for each in part]) for key, part in self._manifests().items()}

    def corrected_keys(self) -> list[str]:
        """The keys whose data has anything that the first release read wrongly."""
        parts = self._manifests().items()
        return [key for key, part in parts if any(each.counts[note] for each in part for note in _ONCE_MISREAD)]

    def _manifests(self) -> dict[str, list[Manifest]]:
        parts = {"data.train": self.train} | ({"data.validation": self.validation} if self.held_out is None else {})
        return {key: [each.store.manifest for each in part] for key, part in parts.items()}


def source_kinds(data: Data, objective: str, needed: Kind | None) -> dict[str, Kind]:
    """How each source is to be stored, judging by its start. `needed` is the only kind that `objective` takes."""
    kinds: dict[str, Kind] = {}
    for source in data.sources:
        kind = source_kind(source, data)
        if needed and kind != needed:
            raise UserError(
                f"train.objective={objective} takes {_RECORDS_OF[needed]}, which {source.path} does not hold.",
                "Give it other data, or remove the objective.",
            )
        kinds[source.model_dump_json()] = "chat" if kind == "pairs" and not needed else kind
    return kinds


def load_corpus(
    data: Data, kinds: dict[str, Kind], tokenizer_for: Callable[[Source], RunTokenizer], seed: int, *, margin: int = 0
) -> Corpus:
    """Tokenizes every source and holds out validation. The objective may add `margin` tokens to a window."""
    max_length = decided(data.max_length) - margin

    def load(sources: list[Source]) -> list[Examples]:
        loaded = []
        for name, source in zip(_distinct_names(sources), sources, strict=True):
            store = tokenize(source, kinds[source.model_dump_json()], tokenizer_for(source), data)
            report_notes(name, store, max_length)
            _require_examples(source, store, max_length)
            loaded.append(whole(name, store, max_length))
        return loaded

    sources = load(data.train)
    if isinstance(data.validation, list):
        return Corpus(sources, load(data.validation), None)

    amount = _default_fraction(sources) if data.validation == "auto" else data.validation
    train, validation = [], []
    for source, share in zip(sources, _shares(amount, sources), strict=True):
        if share and len(sources) > 1 and _is_indivisible(source):
            log.info("%s is too small to hold any of it out.", source.name)
            share = 0
        kept, held = hold_out(source.name, source.store, max_length, share, seed) if share else (source, None)
        if kept.tokens < 2:
            raise UserError(
                f"data.validation={amount:g} leaves nothing of {source.name} to train on.",
                "Lower it, or set data.validation=0.",
            )
        train.append(kept)
        validation += [held] if held else []
    return Corpus(train, validation, amount)


def _distinct_names(sources: list[Source]) -> list[str]:
    labels = [source.label for source in sources]
    return [f"{label}#{n}" if labels.count(label) > 1 else label for n, label in enumerate(labels, start=1)]


def _require_examples(source: Source, store: Store, max_length: int) -> None:
    if len(store.tokens) > 1:
        return
    if store.manifest.counts["dropped"]:
        raise UserError(
            f"{source.path}: no answer fits in data.max_length={max_length} tokens.",
            f"Raise it: the shortest record has {store.column('full_lengths').min():,}.",
        )
    raise UserError(f"{source.path} has no usable record.", "Fix the records that are listed above.")


def _is_indivisible(source: Examples) -> bool:
    manifest = source.store.manifest
    return len(source) < 2 or (manifest.kind != "text" and manifest.counts["records"] < 2)


def _default_fraction(sources: list[Examples]) -> float:
    if sum(map(len, sources)) < _DEFAULT_LEAST_EXAMPLES or all(map(_is_indivisible, sources)):
        return 0
    return min(_DEFAULT_FRACTION, float(f"{_DEFAULT_MOST_TOKENS / sum(source.tokens for source in sources):.1g}"))


def _shares(amount: float, sources: list[Examples]) -> list[float]:
    """Each source's held-out amount: the same fraction, or its part of a count by size."""
    if amount < 1:
        return [amount] * len(sources)
    sizes = np.cumsum([0, *map(len, sources)])
    return np.diff(np.round(amount * sizes / sizes[-1])).tolist()
