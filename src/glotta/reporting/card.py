"""The model card. It is meant to be published, so it names no folder of this machine."""

from pathlib import Path
from typing import Any

import yaml

from glotta.console import counted
from glotta.recipe import Recipe, objective_titles
from glotta.runs import AdaptationFolder, Metrics, ModelFiles, RunFolder, Summary, kept_step


def model_card(name: str, files: ModelFiles, run: RunFolder | None, *, is_masked: bool, gguf: str | None) -> str:
    """The text of README.md. `gguf` is the name of the GGUF file, if that is what was exported."""
    identity = run.identity() if run else None
    summary = _summary_of(files)
    base = summary.base if summary else identity.recipe.model.base if identity else files.full_model.name
    metadata = {
        "library_name": "gguf" if gguf else "transformers",
        "pipeline_tag": "fill-mask" if is_masked else "text-generation",
        "tags": ["glotta"],
    } | ({"base_model": base} if base and not Path(base).is_absolute() else {})
    sections = [f"---\n{_yaml(metadata)}---", f"# {name}"]
    if summary:
        sections.append(_adaptation(summary))
    elif run and identity:
        recipe = identity.recipe
        sections += [_origin(recipe, identity.steps), _data(recipe), _scores(run), _recipe(recipe)]
    else:
        merged = f"The adapter `{_public(files.name)}`, merged into " if files.base else "A copy of "
        quantized = files.trained_quantized if files.base else None
        rounded = f" (quantized to {quantized.kind} as in training, and dequantized)" if quantized else ""
        sections.append(
            f"{merged}`{_public(base)}`{rounded}, exported with glotta. How it was trained is not recorded."
        )
    sections.append(_usage(str(metadata["pipeline_tag"]), gguf))
    return "\n\n".join(sections) + "\n"


def _summary_of(files: ModelFiles) -> Summary | None:
    folder = AdaptationFolder(files.folder.parent)
    return folder.summary() if folder.model == files.folder and folder.has_summary() else None


def _adaptation(summary: Summary) -> str:
    rows = [["held-out text", "before", "after", "change"], ["---"] * 4]
    rows += [[change.title, change.before, change.after, change.verdict] for change in summary.changes()]
    origin = f"`{_public(summary.base)}`, adapted to a new language with {counted(summary.new_tokens, 'new token')}"
    return f"{origin} by glotta. Its stages: {', '.join(summary.stages)}.\n\n## Scores\n\n{_table(rows)}"


def _table(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _origin(recipe: Recipe, steps: int) -> str:
    model = recipe.model
    start = f"`{_public(model.base)}`, tuned" if model.base else "Trained from scratch"
    text = f"{start} with glotta on {objective_titles(recipe.train.objective).long} for {counted(steps, 'step')}."
    if recipe.lora:
        base = f"the {model.quantize} base that it was trained on, dequantized" if model.quantize else "the base"
        text += f" A LoRA adapter of rank {recipe.lora.rank} is merged into {base}."
    return text


def _data(recipe: Recipe) -> str:
    lines = [
        f"- `{source.name or _public(source.path)}`" + (f", weight {source.weight:g}" if source.weight else "")
        for source in recipe.data.train
    ]
    return "## Data\n\n" + "\n".join(lines)


def _scores(run: RunFolder) -> str:
    lines = {line["step"]: line for line in run.metrics.read() if line.get("val_loss") is not None}
    if not lines:
        return "## Scores\n\nThe run had no validation data."
    kept = step if (step := kept_step(run)) in lines else max(lines)
    columns = {"before training": _named_scores(lines[0])} if 0 in lines else {}
    columns[f"this model (step {kept:,})"] = final = _named_scores(lines[kept])
    rows = [["validation", *columns], ["---"] * (len(columns) + 1)]
    rows += [[name, *(scores.get(name, "") for scores in columns.values())] for name in final]
    return f"## Scores\n\n{_table(rows)}"


def _named_scores(line: Metrics) -> dict[str, str]:
    scores = {key.removeprefix("val_").replace("_", " "): line[key] for key in line if key.startswith("val_")}
    scores |= {f"loss on `{_public(name)}`": loss for name, loss in scores.pop("sources", {}).items()}
    return {name: f"{score:.4f}" for name, score in scores.items() if score is not None}


def _recipe(recipe: Recipe) -> str:
    settings = recipe.model_dump(mode="json", exclude_none=True, exclude={"output", "log"})
    return f"## Recipe\n\n```yaml\n{_yaml(_public(settings))}```"


def _usage(task: str, gguf: str | None) -> str:
    if gguf:
        return f"## Use\n\n```sh\nllama-server -m {gguf}\nollama create my-model -f Modelfile\n```"
    return f'## Use\n\n```python\nfrom transformers import pipeline\n\nmodel = pipeline("{task}", model=".")\n```'


def _public(value: Any) -> Any:
    """`value` with each local path cut down to its last part."""
    if isinstance(value, dict):
        return {key: _public(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_public(item) for item in value]
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def _yaml(value: Any) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True)
