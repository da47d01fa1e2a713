"""Copies the files that go with a model, and that saving it does not write: its processor's, its licence, its code."""

import re
import shutil
from collections.abc import Collection, Iterable
from fnmatch import fnmatch
from pathlib import Path

from glotta.console import listed, say_once
from glotta.runs import LEGAL_FILES, ModelFiles
from glotta.storage import read_json, write_json

_PROCESSOR = ("*processor_config.json", "audio_tokenizer_config.json")
_OLD_TEMPLATE = "chat_template.json"  # a processor prefers it to chat_template.jinja
# What these hold is in the result, in files of its own.
_REWRITTEN = (
    *("model*.safetensors*", "pytorch_model*.bin*", "adapter_*", "config.json", "generation_config.json"),
    *("vocab.*", "merges.txt", "special_tokens_map.json", "added_tokens.json", "*chat_template*.jinja"),
    *("provenance.json", "readme.md", ".*", "__pycache__"),
)
_LOCAL_MODULE = re.compile(r"(\w+)\.\w+")  # a class in an auto_map, unless it is another repository's


def carry_companions(source: ModelFiles, folder: Path, *, text_only: bool = False) -> None:
    """Copy them from `source` to `folder`, which has the model and its tokenizer, and say which files stay behind."""
    files = {file.name: file for each in (source.full_model, source) for file in sorted(each.folder.iterdir())}
    has_template = (folder / "chat_template.jinja").exists()
    processor = () if text_only else _PROCESSOR if has_template else (*_PROCESSOR, _OLD_TEMPLATE)
    for name in _matching(files, (*processor, *LEGAL_FILES)):
        _copy(files[name], folder / name)
    if has_template:
        _remove_setting(folder / "processor_config.json", "chat_template")
    if text_only:
        _remove_setting(folder / "tokenizer_config.json", "processor_class")
    for config in sorted(folder.glob("*config.json")):
        for module in _code_of(config, files):
            _copy(module, folder / module.name)
    _report_left_out(source, [name for name in files if not (folder / name).exists()])


def carry_licence(source: ModelFiles, folder: Path) -> None:
    """Copy the licence and notice files alone, for a format that has no use for the others."""
    for each in (source.full_model, source):
        for name in _matching((file.name for file in each.folder.iterdir()), LEGAL_FILES):
            _copy(each.folder / name, folder / name)


def _matching(names: Iterable[str], patterns: Collection[str]) -> list[str]:
    return [name for name in names if any(fnmatch(name.lower(), pattern) for pattern in patterns)]


def _copy(file: Path, target: Path) -> None:
    if file.is_file():
        shutil.copyfile(file, target)


def _remove_setting(file: Path, key: str) -> None:
    if file.exists() and key in (settings := _settings(file)):
        del settings[key]
        write_json(file, settings)


def _settings(file: Path) -> dict:
    """A config's fields. One that the source has damaged has none, and goes along as it is."""
    try:
        return dict(read_json(file))
    except (ValueError, TypeError):
        return {}


def _code_of(config: Path, files: dict[str, Path]) -> list[Path]:
    """The modules that a config's auto_map names, and those that they import. Other scripts may be private."""
    from transformers.dynamic_module_utils import get_relative_import_files

    classes = _settings(config).get("auto_map")
    names = [each for value in dict(classes or {}).values() for each in (value if isinstance(value, list) else [value])]
    modules = [f"{match[1]}.py" for name in names if (match := _LOCAL_MODULE.fullmatch(name or ""))]
    named = [files[module] for module in modules if module in files]
    return named + [Path(imported) for module in named for imported in get_relative_import_files(module)]


def _report_left_out(source: ModelFiles, absent: list[str]) -> None:
    if left := [name for name in absent if not _matching([name], _REWRITTEN)]:
        why = f" Its {_OLD_TEMPLATE} would override the result's chat template." if _OLD_TEMPLATE in left else ""
        say_once(f"These files of {source.full_model.name} are not copied: {listed(left, 12)}.{why}")
