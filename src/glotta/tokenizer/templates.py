"""Chat templates as text. Whatever glotta adds goes into the template itself, so that it travels with the model."""

import json
import re
from datetime import datetime
from pathlib import Path

from glotta.errors import UserError, did_you_mean
from glotta.recipe.paths import BUILT_IN_TEMPLATES

CHATML = r"""
{%- for message in messages %}
{{- '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{- '<|im_start|>assistant\n' }}{%- endif %}
""".strip()

_CLOCK_CALL = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")


def read_template(name_or_path: str, *, starts_with_bos: bool) -> str:
    if name_or_path == "chatml":
        return "{{- bos_token }}" * starts_with_bos + CHATML
    path = Path(name_or_path)
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "not UTF-8 text"
        raise UserError(
            f"data.template: {path}: {cause}.{did_you_mean(path.name, BUILT_IN_TEMPLATES)}\n"
            f"Give a .jinja file or a built-in name: {', '.join(BUILT_IN_TEMPLATES)}."
        ) from None


def with_system_prompt(template: str, prompt: str) -> str:
    """The same template, for which `prompt` opens every conversation that has no system message."""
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
