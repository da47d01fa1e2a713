"""rulm's prompt files, as Jinja templates."""

import re
from pathlib import Path
from string import Formatter

from glotta.console import log
from glotta.errors import UserError, first_line
from glotta.storage import read_json
from glotta.tokenizer.chat.jinja import literal, with_system_prompt

_ROLES = {"system": "system", "user": "user", "assistant": "bot"}
_KNOWN = re.compile(r"system_prompt|suffix|(system|user|bot)_(role|message_template)")


def rulm_template(path: Path, bos: str | None) -> str:
    """Convert a rulm prompt file to a Jinja chat template.

    `bos` is the token that the model expects first, if there is one.
    """
    try:
        spec = read_json(path)
        frames = {role: _frame(spec[f"{name}_message_template"], spec[f"{name}_role"]) for role, name in _ROLES.items()}
    except KeyError as error:
        raise UserError(f"data.template: {path} has no {error}.", "A .json template is in rulm's format.") from None
    except (ValueError, TypeError) as error:
        raise UserError(
            f"data.template: {path}: {first_line(error)}.", "A .json template is in rulm's format."
        ) from None
    if unknown := [key for key in spec if not _KNOWN.fullmatch(key)]:
        log.warning("%s: ignored: %s.", path, ", ".join(unknown))

    # A space belongs to the token after it, which is the model's to write.
    prompt = frames["assistant"][0].rstrip(" ")
    if spec.get("suffix", prompt) != prompt:
        log.info("%s: prompts end in %r as in training, not in its suffix %r.", path.name, prompt, spec["suffix"])
    branches = "".join(
        f"{{%- {'elif' if n else 'if'} message['role'] == '{role}' %}}"
        f"{{{{- {literal(before)} + message['content'] + {literal(after)} }}}}\n"
        for n, (role, (before, after)) in enumerate(frames.items())
    )
    template = (
        f"{{%- for message in messages %}}\n{branches}"
        "{%- else %}{{- raise_exception('it has no place for the role ' + message['role']) }}{%- endif %}\n"
        f"{{%- endfor %}}\n{{%- if add_generation_prompt %}}{{{{- {literal(prompt)} }}}}{{%- endif %}}"
    )
    if bos:
        starts = [role for role, (before, _) in frames.items() if before.startswith(bos)]
        template = f"{{%- if messages[0]['role'] not in {starts} %}}{{{{- bos_token }}}}{{%- endif %}}\n{template}"
    return with_system_prompt(template, spec["system_prompt"]) if spec.get("system_prompt") else template


def _frame(pattern: str, role: str) -> tuple[str, str]:
    """The text before and after a message's content."""
    if [field for _, field, _, _ in Formatter().parse(pattern)].count("content") != 1:
        raise ValueError(f"{pattern!r} must hold {{content}} once")
    before, _, after = pattern.format(role=role, content="\0").partition("\0")
    return before, after
