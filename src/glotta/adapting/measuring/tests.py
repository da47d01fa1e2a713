"""The user's own test sets, scored before and after an adaptation."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from glotta.errors import UserError
from glotta.evaluation import TITLES, OpenTask, TaskOptions, open_task, shown, shown_difference, takes
from glotta.language import Language
from glotta.recipe import Source
from glotta.records import Texts, source_at, source_fingerprint
from glotta.runs import Change, Tested
from glotta.storage import fingerprint

if TYPE_CHECKING:
    from glotta.inference.language_model import LanguageModel

TestNames = str | Iterable[str] | Mapping[str, str | os.PathLike[str]]


@dataclass(frozen=True)
class Test:
    name: str  # of the task
    source: Source
    task: OpenTask
    fingerprint: str

    def compare(self, base: "LanguageModel", result: "LanguageModel") -> Tested:
        from glotta.hardware import release_memory

        outcomes = []
        for model in (base, result):
            release_memory()
            outcomes.append(self.task.measure(model))
        before, after = outcomes[0].evaluation("before"), outcomes[1].evaluation("after", outcomes[0])
        changes = [
            Change(
                title=f"{TITLES[key]} on {self.source.label}",
                before=shown(key, before.scores[key]),
                after=shown(key, after.scores[key]),
                verdict=shown_difference(key, difference),
                is_worse=difference["verdict"] == "worse",
            )
            for key, difference in (after.differences or {}).items()
            if key not in ("loss", "perplexity")  # bits per byte say the same, whatever the tokens
        ]
        scores = {"before": before.to_json(), "after": after.to_json()}
        return Tested(task=self.name, data=self.source.label, fingerprint=self.fingerprint, changes=changes, **scores)


def open_tests(
    given: TestNames, language: Language | None, sample: Texts | None, *, skip_bad_records: bool
) -> list[Test]:
    """Reads each TASK=FILE now, so that a mistake does not wait for the training."""
    spelled = [given] if isinstance(given, str) else given
    pairs = spelled.items() if isinstance(spelled, Mapping) else (each.partition("=")[::2] for each in spelled)
    tests: list[Test] = []
    for name, file in ((task.strip().lower(), os.fspath(file)) for task, file in pairs):
        if not file:
            raise UserError(f'--eval is "{name}".', "Give TASK=FILE, such as pairs=grammar.csv.")
        data, reference = _files(name, file)
        if any(test.source.label == data.label and test.name == name for test in tests):
            raise UserError(f"--eval has two files named {data.label} for {name}.", "Rename one, or remove it.")
        options = TaskOptions(
            skip_bad_records=skip_bad_records,
            language=language if takes(name, "language") else None,
            language_sample=sample if takes(name, "language_sample") else None,
            reference=reference,
        )
        task, read = open_task(name, data, options), [data, reference, *(sample.sources if sample else ())]
        contents = fingerprint(name, str(language), *map(source_fingerprint, filter(None, read)))
        tests.append(Test(name, data, task, contents))
    return tests


def _files(task: str, text: str) -> tuple[Source, Source | None]:
    """A translation may name two text files, with a comma between."""
    data, _, reference = text.partition(",")
    is_pair = task == "translate" and reference and not os.path.exists(text)  # noqa: PTH110
    return (source_at(data), source_at(reference)) if is_pair else (source_at(text), None)
