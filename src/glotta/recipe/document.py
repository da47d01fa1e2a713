"""A recipe file as plain values, together with the line that each key stands on."""

import codecs
import json
from pathlib import Path
from typing import Any

import yaml

from glotta.errors import UserError

KeyPath = tuple[str | int, ...]


def read_document(path: Path) -> tuple[dict[str, Any], dict[KeyPath, int]]:
    text = _read_text(path)
    try:
        if path.suffix.lower() == ".json":
            tree, text = json.loads(text), text.replace("\t", " ")  # apart from tabs, JSON is YAML, which has lines
        else:
            tree = yaml.safe_load(text)
        lines = _key_lines(yaml.compose(text, yaml.SafeLoader), (), path)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.\nFix that line.") from None
    except yaml.MarkedYAMLError as error:
        place = f"{path}, line {error.problem_mark.line + 1}" if error.problem_mark else path
        raise UserError(f"{place}: not valid YAML: {error.problem}.\nCheck its indentation and quotes.") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UserError(f"{path}: not a readable recipe: {error}.") from None
    if not isinstance(tree, dict):
        raise UserError(f"{path} holds no recipe.\nIt needs at least the keys output, model and data.")
    return tree, lines


def _read_text(path: Path) -> str:
    try:
        raw = path.read_bytes()
        return raw.decode("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.\nGive the path of a YAML or JSON recipe.") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: not UTF-8 text.\nSave the recipe as UTF-8.") from None


def _key_lines(node: yaml.Node | None, above: KeyPath, path: Path) -> dict[KeyPath, int]:
    lines: dict[KeyPath, int] = {}
    children: list[tuple[str | int, yaml.Node, yaml.Node]] = []
    if isinstance(node, yaml.MappingNode):
        children = [(str(key.value), key, value) for key, value in node.value]
    elif isinstance(node, yaml.SequenceNode):
        children = [(index, item, item) for index, item in enumerate(node.value)]
    for name, start, value in children:
        key, line = (*above, name), start.start_mark.line + 1
        if key in lines:  # a parser would keep the later one and say nothing
            raise UserError(f'{path}, line {line}: "{name}" is already set on line {lines[key]}.\nKeep one of them.')
        lines |= {key: line} | _key_lines(value, key, path)
    return lines
