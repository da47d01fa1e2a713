"""The model card. It is meant to be published, so it names no folder of this machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from glotta.console import counted, listed, log
from glotta.language import Language, main_languages
from glotta.recipe import Recipe, objective_titles
from glotta.reporting.inputs import DataSummary
from glotta.reporting.lineage import Adapted, Lineage, Trained, lineage_of
from glotta.runs import ModelFiles, RunFolder, Summary, kept_step
from glotta.storage import atomic

_LICENCE = ("license", "license_name", "license_link")


@dataclass(frozen=True)
class ModelCard:
    """The README.md of a standalone model that is made from `files`."""

    name: str
    files: ModelFiles
    languages: Sequence[Language] | None = None  # None: those of the training data
    is_masked: bool = False
    gguf: str | None = None  # the file's name, if that is what was made
    changes: str = ""  # what was done to `files` on the way, in Markdown

    def write(self, folder: Path) -> None:
        atomic.write_text(folder / "README.md", self._text())

    def _text(self) -> str:
        jobs = self._lineage.jobs
        sections = [f"---\n{_yaml(self._metadata())}---", f"# {self.name}", self._summary(), self.changes]
        if len(self._lineage.runs) > 1 or len(jobs) > 1:
            sections.append(_history(self._lineage))
        if isinstance(last := jobs[-1] if jobs else None, Trained):
            sections += [_data(last.identity.recipe), _scores(last.run), _recipe(last.identity.recipe)]
        elif last:
            sections.append(_before_and_after(last.summary))
        return "\n\n".join(filter(None, [*sections, self._usage()])) + "\n"

    @cached_property
    def _lineage(self) -> Lineage:
        return lineage_of(self.files)

    @property
    def _task(self) -> str:
        return "fill-mask" if self.is_masked else "text-generation"

    def _metadata(self) -> dict[str, Any]:
        """What the hub shows and filters by."""
        lineage, bases = self._lineage, self._lineage.hub_bases
        is_copy = not lineage.jobs and not self.files.base and bases == [lineage.origin]
        metadata = {
            "library_name": "gguf" if self.gguf else "transformers",
            "pipeline_tag": self._task,
            "tags": ["glotta"],
            "language": self._language_codes(),
            **{key: lineage.metadata.get(key) for key in _LICENCE},
            "base_model": bases[0] if len(bases) == 1 else bases,
            "base_model_relation": "quantized" if self.gguf and is_copy else None,
            "model-index": self._model_index(),
        }
        if lineage.origin and not metadata["license"]:
            log.info("The model card names no licence, since none was found in the card of %s.", lineage.origin)
        return {key: value for key, value in metadata.items() if value}

    def _language_codes(self) -> list[str]:
        """The languages that it has learned, and then those of its origin."""
        learned = self.languages
        if learned is None:
            data = (DataSummary.read(each.run.path) for each in reversed(self._lineage.runs))
            learned = list(dict.fromkeys(each for one in data if one for each in main_languages(one.text())))
            if learned:
                found = listed(map(str, learned))
                log.info("The model card names the data's language as %s. `export --language` overrides that.", found)
        known = ("no" if code is False else str(code) for code in self._lineage.listed("language"))  # as YAML reads it
        return list(dict.fromkeys([*(each.code for each in learned), *known]))

    def _model_index(self) -> list[dict[str, Any]]:
        """The scores that were measured on these very weights."""
        if self.changes or not (jobs := self._lineage.jobs):
            return []
        if isinstance(last := jobs[-1], Adapted):
            scores = {"bits_per_byte": last.summary.after.bits_per_byte}
        else:
            line = next((line for line in _validations(last.run) if line["step"] == last.step), {})
            scores = {key: line[f"val_{key}"] for key in ("loss", "bits_per_byte") if line.get(f"val_{key}")}
        result = {
            "task": {"type": self._task},
            "dataset": {"type": "held-out", "name": "Held out from its training data"},
            "metrics": [{"type": key, "value": round(value, 4)} for key, value in scores.items()],
        }
        return [{"name": self.name, "results": [result]}] if scores else []

    def _summary(self) -> str:
        files = self.files
        if self._lineage.jobs:
            return _described(self._lineage.jobs[-1])
        merged = f"The adapter `{_public(files.name)}`, merged into" if files.base else "Made from"
        quantized = files.trained_quantized if files.base else None
        rounded = f" (quantized to {quantized.kind} as in training, and dequantized)" if quantized else ""
        return f"{merged} `{_public(files.full_model.name)}`{rounded} with glotta. How it was trained is not recorded."

    def _usage(self) -> str:
        if self.gguf:
            return f"## Use\n\n```sh\nllama-server -m {self.gguf}\nollama create my-model -f Modelfile\n```"
        code = f'from transformers import pipeline\n\nmodel = pipeline("{self._task}", model=".")'
        return f"## Use\n\n```python\n{code}\n```"


def _described(job: Trained | Adapted) -> str:
    if isinstance(job, Adapted):
        tokens = counted(job.summary.new_tokens, "new token")
        origin = f"`{_base_name(job.base)}`, adapted to a new language with {tokens} by glotta."
        return f"{origin} Its stages: {', '.join(job.summary.stages)}."
    recipe = job.identity.recipe
    start = f"`{_base_name(job.base)}`, tuned" if job.base else "Trained from scratch"
    text = f"{start} with glotta on {_work(job)}."
    if recipe.lora:
        kind = recipe.model.quantize
        base = f"the {kind} base that it was trained on, dequantized" if kind else "the base"
        text += f" A LoRA adapter of rank {recipe.lora.rank} is merged into {base}."
    return text


def _work(trained: Trained) -> str:
    identity = trained.identity
    steps = ("" if trained.step == identity.steps else f"{trained.step:,} of ") + counted(identity.steps, "step")
    return f"{objective_titles(identity.recipe.train.objective).long} for {steps}"


def _history(lineage: Lineage) -> str:
    lines = [f"`{_base_name(lineage.origin)}`" if lineage.origin else "Random weights"]
    for job in lineage.jobs:
        if isinstance(job, Adapted) and job.summary.new_tokens:
            lines.append(counted(job.summary.new_tokens, "new token"))
        for each in job.runs:
            sources = listed(f"`{name}`" for name in _source_names(each.identity.recipe))
            lines.append(f"`{each.run.path.name}`: {_work(each)}, on {sources}")
    return "## History\n\n" + "\n".join(f"{number}. {line}" for number, line in enumerate(lines, start=1))


def _source_names(recipe: Recipe) -> list[str]:
    return [source.name or _public(source.path) for source in recipe.data.train]


def _data(recipe: Recipe) -> str:
    weights = (f", weight {source.weight:g}" if source.weight else "" for source in recipe.data.train)
    lines = (f"- `{name}`{weight}" for name, weight in zip(_source_names(recipe), weights, strict=True))
    return "## Data\n\n" + "\n".join(lines)


def _before_and_after(summary: Summary) -> str:
    rows = [[change.title, change.before, change.after, change.verdict] for change in summary.changes()]
    return f"## Scores\n\n{_table(['held-out text', 'before', 'after', 'change'], rows)}" + "".join(
        f"\n\n{each}" for each in summary.caveats
    )


def _validations(run: RunFolder) -> list[dict[str, Any]]:
    """The metrics of each step that was validated, up to the one that the run's model is from."""
    lines = {line["step"]: line for line in run.metrics.read() if line.get("val_loss") is not None}
    last = step if (step := kept_step(run)) in lines else max(lines, default=0)
    return [line for step, line in lines.items() if step <= last]


def _scores(run: RunFolder) -> str:
    if not (lines := _validations(run)):
        return "## Scores\n\nThe run had no validation data."
    columns = {"before training": _named_scores(lines[0])} if lines[0]["step"] == 0 else {}
    if step := lines[-1]["step"]:
        columns[f"after training (step {step:,})"] = _named_scores(lines[-1])
    rows = [[name, *(scores.get(name, "") for scores in columns.values())] for name in _named_scores(lines[-1])]
    return f"## Scores\n\n{_table(['validation', *columns], rows)}"


def _named_scores(line: dict[str, Any]) -> dict[str, str]:
    scores = {key.removeprefix("val_").replace("_", " "): line[key] for key in line if key.startswith("val_")}
    scores |= {f"loss on `{_public(name)}`": loss for name, loss in scores.pop("sources", {}).items()}
    return {name: f"{score:.4f}" for name, score in scores.items() if score is not None}


def _recipe(recipe: Recipe) -> str:
    settings = recipe.model_dump(mode="json", exclude_none=True, exclude={"output", "log"})
    return f"## Recipe\n\n```yaml\n{_yaml(_public(settings))}```"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _base_name(base: str) -> str:
    """A job's model/ goes by the job's name."""
    return _public(base.removesuffix("/model") if Path(base).is_absolute() else base)


def _public(value: Any) -> Any:
    """`value` with each local path cut down to its last part."""
    if isinstance(value, dict):
        return {key: _public(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_public(item) for item in value]
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def _yaml(value: Any) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True)
