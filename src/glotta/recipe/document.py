"""Parsing a recipe file into plain values, with the line number of each key."""

import codecs
import json
import re
from pathlib import Path
from typing import Any

import yaml

from glotta.errors import UserError, first_line
from glotta.recipe.limits import require_modest_aliases

KeyPath = tuple[str | int, ...]

_TAG = "tag:yaml.org,2002:"
_DIGITS = "(0|[1-9][0-9_]*)"
_PLAIN_SCALARS = {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": f"[-+]?{_DIGITS}",
    "float": rf"[-+]?({_DIGITS}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": "<<",
}


class _Loader(yaml.SafeLoader):
    """A YAML loader with stricter scalar rules. To PyYAML, 3e-4 is text, 010 is 8, and Norwegian's "no" is false."""


class _Dumper(yaml.SafeDumper):
    """Quotes the text that either `_Loader` or plain PyYAML would take for something else."""


_Loader.yaml_implicit_resolvers = {}
for _kind, _pattern in _PLAIN_SCALARS.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), None)


def parse_yaml(text: str, place: str = "The recipe") -> Any:
    """The value that `text` spells. `place` is where the text is from, for a message."""
    loader = _Loader(text)
    if (root := loader.get_single_node()) is None:
        return None
    require_modest_aliases(root, place)  # before merge keys are written out
    return loader.construct_document(root)


def format_yaml(tree: dict[str, Any]) -> str:
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def read_document(path: Path) -> tuple[dict[str, Any], dict[KeyPath, int]]:
    """Parse a YAML or JSON file. Returns its mapping, and the line number of each key path."""
    text = _read_text(path)
    try:
        if path.suffix.lower() == ".json":
            tree, text = json.loads(text), text.replace("\t", " ")  # apart from tabs, JSON is YAML, which has lines
        else:
            tree = parse_yaml(text, str(path))
        lines = _key_lines(yaml.compose(text, yaml.SafeLoader), (), path)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.", "Fix that line.") from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_mistake(error, path, text) from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UserError(f"{path}: not a readable recipe: {first_line(error)}.", "Write it as plain YAML.") from None
    if not isinstance(tree, dict):
        raise UserError(f"{path} holds no recipe.", "It needs at least the keys output, model and data.")
    return tree, lines


def _syntax_mistake(error: yaml.MarkedYAMLError, path: Path, text: str) -> UserError:
    mark = error.problem_mark
    place = f"{path}, line {mark.line + 1}" if mark else path
    if "alias" in f"{error.context} {error.problem}":
        remedy = "Put quotes around a value that starts with *."
    elif mark and text[mark.index : mark.index + 1] == "\t":
        remedy = "Indent with spaces, not tabs."
    elif "\xa0" in text:
        line = text.count("\n", 0, text.index("\xa0")) + 1
        remedy = f"Check its indentation and quotes, and the no-break space on line {line}."
    else:
        remedy = "Check its indentation and quotes."
    return UserError(f"{place}: not valid YAML: {error.problem}.", remedy)


def _read_text(path: Path) -> str:
    try:
        raw = path.read_bytes()
        return raw.decode("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.", "Give the path of a YAML or JSON recipe.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: not UTF-8 text.", "Save the recipe as UTF-8.") from None


def _key_lines(node: yaml.Node | None, above: KeyPath, path: Path) -> dict[KeyPath, int]:
    """The line number of each key path under `node`. Raises on a duplicate key."""
    lines: dict[KeyPath, int] = {}
    children: list[tuple[str | int, yaml.Node, yaml.Node]] = []
    if isinstance(node, yaml.MappingNode):
        children = [(str(key.value), key, value) for key, value in node.value]
    elif isinstance(node, yaml.SequenceNode):
        children = [(index, item, item) for index, item in enumerate(node.value)]
    for name, start, value in children:
        key, line = (*above, name), start.start_mark.line + 1
        if key in lines:  # a parser would keep the later one and say nothing
            raise UserError(f'{path}, line {line}: "{name}" is already set on line {lines[key]}.', "Keep one of them.")
        lines |= {key: line} | _key_lines(value, key, path)
    return lines
