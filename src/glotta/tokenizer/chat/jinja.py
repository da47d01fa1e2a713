"""Edits to a template's text. Whatever glotta adds goes into the template itself, and so travels with the model."""

import json
import re
from datetime import datetime

_CLOCK_CALL = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")


def with_system_prompt(template: str, prompt: str | None) -> str:
    """The same template, for which `prompt` opens every conversation that has no system message."""
    if prompt is None:
        return template
    return (
        "{%- if messages[0]['role'] != 'system' %}"
        f"{{%- set messages = [{{'role': 'system', 'content': {literal(prompt)}}}] + messages %}}"
        "{%- endif %}\n" + template
    )


def with_stopped_clock(template: str, now: datetime) -> str:
    return _CLOCK_CALL.sub(lambda call: literal(now.strftime(call[2])), template)


def literal(text: str) -> str:
    """`text` as a Jinja string, in which Jinja's own syntax means nothing."""
    return json.dumps(text, ensure_ascii=False)
