"""Ollama's Modelfile. Ollama takes templates in Go's syntax, so one is derived from what the Jinja one renders."""

from glotta.console import log
from glotta.records import Message
from glotta.tokenizer import ChatFormat, TemplateRefusal

_MARK = "GlottaTextMark"


def modelfile(gguf_name: str, chat: ChatFormat | None, stop_tokens: list[str], added_bos: str) -> str:
    """The text of the Modelfile. `added_bos` is what the GGUF puts before each prompt by itself, if anything."""
    template = _go_template(chat, added_bos) if chat else "{{ .Prompt }}"
    if template is None:
        log.warning("The chat template does not translate to Ollama's syntax. Add a TEMPLATE to the Modelfile.")
    lines = [f"FROM ./{gguf_name}"] + ([f'TEMPLATE """{template}"""'] if template else [])
    return "\n".join(lines + [f'PARAMETER stop "{token}"' for token in stop_tokens]) + "\n"


def _go_template(chat: ChatFormat, added_bos: str) -> str | None:
    """The chat template in Ollama's Go syntax, or None if it does not translate."""

    def markup(*roles: str) -> list[str]:
        """What the template writes around messages of these roles."""
        messages: list[Message] = [{"role": role, "content": _MARK} for role in roles]
        try:
            return chat.render(messages, prompt=True).removeprefix(added_bos).split(_MARK)
        except TemplateRefusal:
            return []

    match markup("user", "assistant", "user"):
        case [opening, to_answer, to_question, last] if markup("user") == [opening, last] == [opening, to_answer]:
            pass
        case _:
            return None
    with_system = markup("system", "user")
    if any("{{" in part or '"""' in part for part in (opening, to_answer, to_question, *with_system)):
        return None
    if len(with_system) == 3:
        before, after, _ = with_system
        opening = "{{ if .System }}" + before + "{{ .System }}" + after + "{{ else }}" + opening + "{{ end }}"
    question = '{{ if eq .Role "user" }}{{ .Content }}' + to_answer
    answer = '{{ else if eq .Role "assistant" }}{{ .Content }}' + to_question
    return opening + "{{ range .Messages }}" + question + answer + "{{ end }}{{ end }}"
