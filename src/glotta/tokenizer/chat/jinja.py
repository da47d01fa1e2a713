"""Edits to a chat template's Jinja source. What glotta adds goes into the template, so it is saved with the model."""

import json
import re
from datetime import datetime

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


def with_stopped_clock(template: str, now: datetime) -> str:
    """The template with each `strftime_now(...)` call replaced by its value at `now`."""
    return _CLOCK_CALL.sub(lambda call: literal(now.strftime(call[2])), template)


def literal(text: str) -> str:
    """`text` as a Jinja string literal, in which Jinja's own syntax has no effect."""
    return json.dumps(text, ensure_ascii=False)
