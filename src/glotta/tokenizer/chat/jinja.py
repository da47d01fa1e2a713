"""Edits to a chat template's Jinja source. What glotta adds goes into the template, so it is saved with the model."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from jinja2 import Environment

_CLOCK_CALL = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")


def with_system_prompt(template: str, prompt: str | None) -> str:
    """The template, changed to add `prompt` as the system message of every conversation that has none."""
    if prompt is None:
        return template
    return (
        "{%- if messages[0]['role'] != 'system' %}"
        f"{{%- set messages = [{{'role': 'system', 'content': {literal(prompt)}}}] + messages %}}"
        "{%- endif %}\n" + template
    )


def with_arguments(template: str, arguments: Mapping[str, Any]) -> str:
    """The template with defaults for some of its variables. A caller of `apply_chat_template` can still set them."""
    defaults = (
        f"{{%- if {name} is not defined %}}{{%- set {name} = {_expression(value)} %}}{{%- endif %}}\n"
        for name, value in arguments.items()
    )
    return "".join(defaults) + template


def variables_of(template: str) -> set[str]:
    """The names that the template's code uses."""
    return {text for _, kind, text in Environment().lex(template) if kind == "name"}


def with_stopped_clock(template: str, now: datetime) -> str:
    """The template with each `strftime_now(...)` call replaced by its value at `now`."""
    return _CLOCK_CALL.sub(lambda call: literal(now.strftime(call[2])), template)


def literal(text: str) -> str:
    """`text` as a Jinja string literal, in which Jinja's own syntax has no effect."""
    return json.dumps(text, ensure_ascii=False)


def _expression(value: Any) -> str:
    """A JSON value in Jinja's syntax."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(key)}: {_expression(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_expression, value)) + "]"
    return literal(value) if isinstance(value, str) else repr(value)
