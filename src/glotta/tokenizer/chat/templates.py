"""The templates that `data.template` can name."""

from pathlib import Path

from glotta.errors import UserError, did_you_mean
from glotta.recipe import BUILT_IN_TEMPLATES, Preamble
from glotta.tokenizer.chat.jinja import literal
from glotta.tokenizer.chat.rulm import rulm_template

CHATML = r"""
{%- for message in messages %}
{{- '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{- '<|im_start|>assistant\n' }}{%- endif %}
""".strip()

# An Alpaca record's input is the end of its user turn, and is repeated under the key `input`.
_ALPACA = r"""
{%- if messages[0]['role'] != 'system' %}
{{- (with_input if messages[0]['input'] else without_input) + '\n\n' }}{%- endif %}
{%- for message in messages %}
{%- if message['role'] == 'system' %}{{- message['content'] + '\n\n' }}
{%- elif message['role'] == 'assistant' %}{{- '### Response:\n' + message['content'] + eos_token }}
{%- if not loop.last or add_generation_prompt %}{{- '\n\n' }}{%- endif %}
{%- elif message['role'] != 'user' %}{{- raise_exception('it has no place for the role ' + message['role']) }}
{%- elif message['input'] %}{{- '### Instruction:\n' + message['content'][:-(message['input'] | length) - 2] }}
{{- '\n\n### Input:\n' + message['input'] + '\n\n' }}
{%- else %}{{- '### Instruction:\n' + message['content'] + '\n\n' }}
{%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{- '### Response:\n' }}{%- endif %}
""".strip()

_DEFAULT_PREAMBLE = Preamble(
    with_input="Write a response that carries out the instruction below, using the input that follows it.",
    without_input="Write a response that carries out the instruction below.",
)


def read_template(name_or_path: str, preamble: Preamble | None, bos: str | None) -> str:
    """The Jinja source of a built-in template, a Jinja file or a rulm prompt file.

    `bos` is the token that the model expects first, if there is one.
    """
    opening = "{{- bos_token }}" if bos else ""
    if name_or_path == "chatml":
        return opening + CHATML
    if name_or_path == "alpaca":
        wordings = (f"{{%- set {key} = {literal(text)} %}}\n" for key, text in preamble or _DEFAULT_PREAMBLE)
        return opening + "".join(wordings) + _ALPACA
    path = Path(name_or_path)
    try:
        return rulm_template(path, bos) if path.suffix.lower() == ".json" else path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "not UTF-8 text"
        raise UserError(
            f"data.template: {path}: {cause}.{did_you_mean(path.name, BUILT_IN_TEMPLATES)}",
            f"Give a .jinja file, a rulm .json file or a built-in name: {', '.join(BUILT_IN_TEMPLATES)}.",
        ) from None
