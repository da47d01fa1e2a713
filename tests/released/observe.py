"""What a user can see of glotta, as JSON. Run under a release, this writes the file that later ones are held to:

PYTHONPATH=RELEASE/src python -m tests.released.observe > tests/fixtures/released.json
"""

import dataclasses
import inspect
import io
import json
import shutil
import tempfile
import typing
from contextlib import redirect_stdout, suppress
from pathlib import Path

import pydantic
import typer

import glotta
import glotta.cli

FIXTURES = Path(__file__).parents[1] / "fixtures"
SHAPE = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
JOBS = {
    "chat with LoRA": {"model": {"base": "base"}, "lora": {"rank": 2}, "data": "chats.jsonl", "learning_rate": 0.01},
    "pretraining with Muon": {"model": {"architecture": "llama", "config": SHAPE, "tokenizer": "base"}},
    "masked": {"model": {"architecture": "bert", "config": SHAPE, "tokenizer": "wordpiece"}, "objective": "masked"},
    "DPO": {"model": {"base": "base"}, "data": "pairs.jsonl", "objective": "dpo", "learning_rate": 0.003},
}
_NAMED_BY_THE_USER = {"files", "fingerprints", "source_tokens", "val_sources", "made_from", "config"}


def functions():
    """Each function's and method's parameters, in order, as their kind and their default."""
    found = {name: getattr(glotta, name) for name in glotta.__all__}
    for name, kind in classes().items():
        own = {key: item for key, item in vars(kind).items() if not key.startswith("_")}
        found |= {f"{name}.{key}": item for key, item in own.items()}
    return {name: _parameters(function) for name, function in found.items() if inspect.isfunction(function)}


def _parameters(function):
    return {
        name: [each.kind.name, None if each.default is each.empty else repr(each.default)]
        for name, each in inspect.signature(function).parameters.items()
    }


def classes():
    return {name: kind for name in glotta.__all__ if inspect.isclass(kind := getattr(glotta, name))}


def fields_of(value, above=""):
    """The dotted names of a result's fields and properties, or of a JSON document's keys, at every depth."""
    if isinstance(value, list | tuple):
        return sorted({name for item in value for name in fields_of(item, above)})
    if dataclasses.is_dataclass(value) or isinstance(value, pydantic.BaseModel):
        properties = [name for name, item in vars(type(value)).items() if isinstance(item, property)]
        value = {name: getattr(value, name) for name in [*vars(value), *properties]}
    if not isinstance(value, dict):
        return []
    inner = [fields_of(item, f"{above}{key}.") for key, item in value.items() if key not in _NAMED_BY_THE_USER]
    return sorted([above + key for key in value] + [name for names in inner for name in names])


def commands(command=None, name="glotta"):
    """Each command's arguments by position and its options by flag."""
    command, found = command or typer.main.get_command(glotta.cli.app), {}
    for position, each in enumerate(command.params):
        flags = each.opts + each.secondary_opts if each.param_type_name == "option" else [f"argument {position}"]
        shape = [each.required, each.nargs, each.multiple, getattr(each, "is_flag", False), str(each.default)]
        found |= dict.fromkeys(flags, shape)
    below = [commands(child, f"{name} {key}") for key, child in getattr(command, "commands", {}).items()]
    return {name: found} | {key: flags for part in below for key, flags in part.items()}


def recipe_keys(section=glotta.Recipe, above=""):
    """Each key's default, and the words that it accepts."""
    found = {}
    for name, field in section.model_fields.items():
        kinds = list(_within(field.annotation))
        inner = [kind for kind in kinds if inspect.isclass(kind) and issubclass(kind, pydantic.BaseModel)]
        default = "a section" if isinstance(field.default, pydantic.BaseModel) else repr(field.default)
        found[above + name] = {"default": default, "words": sorted(kind for kind in kinds if isinstance(kind, str))}
        found |= recipe_keys(inner[0], f"{above}{name}.") if inner else {}
    return found


def _within(annotation):
    yield annotation
    for argument in typing.get_args(annotation):
        yield from _within(argument)


def prepare(folder):
    """Fills a folder with a base, a WordPiece tokenizer and data of each kind."""
    for name in ("text.jsonl", "chats.jsonl"):
        shutil.copy(FIXTURES / "format-1" / name, folder)
    shutil.copytree(FIXTURES / "format-1" / "base", folder / "base")
    chats = [json.loads(line)["messages"] for line in (folder / "chats.jsonl").read_text("utf-8").splitlines()]
    pairs = [{"prompt": turns[:1], "chosen": turns[1:2], "rejected": "the green river sleeps"} for turns in chats]
    (folder / "pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    (folder / "words.jsonl").write_text('{"sentence": "the cat sees the", "last_word": "dog"}')
    glotta.train_tokenizer(folder / "text.jsonl", vocab_size=90, kind="wordpiece", output=folder / "wordpiece")


def recipe_of(job, folder):
    settings = dict(JOBS[job])
    recipe = {
        "output": job,
        "model": settings.pop("model"),
        "lora": settings.pop("lora", None),
        "data": {"train": settings.pop("data", "text.jsonl"), "validation": 2, "max_length": 128},
        "train": {"steps": 8, "batch_size": 2, "precision": "fp32", "eval_every": 4} | settings,
        "log": {"every": 1, "to": []},
    }
    (path := folder / f"{job}.json").write_text(json.dumps(recipe))
    return path


def curves(job, folder):
    lines = _lines(glotta.train(recipe_of(job, folder)).folder / "metrics.jsonl")
    return {
        key: [line[key] for line in lines if key in line] for key in ("loss", "val_loss", "lr", "grad_norm", "tokens")
    }


def results(folder):
    """The fields of what each function returns, and the keys of what each command prints or stores."""
    recipe, base, text = recipe_of("chat with LoRA", folder), folder / "base", folder / "text.jsonl"
    run = glotta.train(recipe)
    adapted = glotta.adapt(
        base, text=FIXTURES / "format-1-extra" / "text.txt", tokens=1000, new_tokens=5, output=folder / "adapted"
    )
    found = {
        "train": run,
        "adapt": adapted,
        "check": glotta.check(recipe),
        "evaluate": glotta.evaluate(run, text),
        "export": glotta.export(run, format="hf", output=folder / "exported"),
        "generate_file": glotta.generate_file(run, folder / "chats.jsonl", max_new_tokens=1),
        "tokenizer_stats": glotta.tokenizer_stats(base, text),
        "check --json": _printed("check", recipe),
        "eval --json": _printed("eval", base, "--data", text),
        "eval --task last-word --json": _printed("eval", base, "--data", folder / "words.jsonl", "--task", "last-word"),
        "tokenizer stats --json": _printed("tokenizer", "stats", base, text),
        "metrics.jsonl": _lines(run.folder / "metrics.jsonl"),
    }
    stored = [*run.folder.glob("*.json"), *run.folder.glob("checkpoints/*/*.json"), *adapted.folder.glob("*.json")]
    found |= {file.name: json.loads(file.read_bytes()) for file in stored}
    return {name: fields_of(value) for name, value in sorted(found.items())}


def _lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def _printed(*arguments):
    with redirect_stdout(io.StringIO()) as output, suppress(SystemExit):
        glotta.cli.main([*map(str, arguments), "--json"])
    return json.loads(output.getvalue())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        prepare(folder := Path(name))
        parts = {
            "names": {"glotta": glotta.__all__},
            "functions": functions(),
            "commands": commands(),
            "recipe": recipe_keys(),
            "curves": {job: curves(job, folder) for job in JOBS},
            "results": results(folder),
        }
    lines = (",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in part.items()) for part in parts.values())
    print("{\n" + ",\n".join(f' "{name}": {{\n{text}\n }}' for name, text in zip(parts, lines, strict=True)) + "\n}")
