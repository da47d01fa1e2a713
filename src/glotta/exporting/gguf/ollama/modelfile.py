"""The Modelfile, and the warnings about what Ollama will make of it."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

from glotta.console import log
from glotta.exporting.gguf.families import Family
from glotta.exporting.gguf.ollama.go_template import call_tag, go_template
from glotta.exporting.gguf.ollama.markup import Markup, Step, ToolMarkup
from glotta.exporting.gguf.vocabulary import Vocabulary

_OLLAMA = "Ollama 0.24"  # the release in which these faults were seen
_XML_CALLS = "<tool_call>\n<function="  # the one form of spelled-out arguments that Ollama has a plain parser for


def write_modelfile(gguf: Path, vocabulary: Vocabulary, family: Family, stop_ids: list[int]) -> None:
    source = vocabulary.source
    spelled = source.tokenizer.convert_ids_to_tokens
    template = _prompting(vocabulary, family)
    lines = [f"FROM ./{gguf.name}", *template, *(f'PARAMETER stop "{token}"' for token in spelled(stop_ids))]
    gguf.with_name("Modelfile").write_text("\n".join(lines) + "\n", encoding="utf-8", newline="\n")
    if source.tokenizer.chat_template and not source.chat:
        log.info("The model has not learned its chat template. Run it with `llama-completion -no-cnv`.")
    for warning in _tokenizer_warnings(gguf.name, vocabulary, family):
        log.warning("%s", warning)


def _prompting(vocabulary: Vocabulary, family: Family) -> list[str]:
    source, bos = vocabulary.source, vocabulary.added_bos
    if renderer := family.ollama_renderer(source.prompt("a")):
        return renderer
    if renderer is not None:
        log.warning(
            "%s writes the prompts of every %s in that family's own chat format, which this model does not use. "
            "Use llama.cpp, or send Ollama raw prompts.",
            *(_OLLAMA, family.name),
        )
    if source.chat is None:
        return ['TEMPLATE """{{ .Prompt }}"""']
    return template_lines(Markup(source.chat, "" if bos is None else source.tokenizer.convert_ids_to_tokens(bos)))


def template_lines(markup: Markup) -> list[str]:
    """The Modelfile's lines for a chat template."""
    plain = markup.plain()
    if not plain.steps.keys() >= {Step("start", "user"), Step("user", "assistant"), Step("assistant", "user")}:
        log.warning("The chat template does not translate to Ollama's syntax. Add a TEMPLATE to the Modelfile.")
        return []
    if roles := plain.first_misfit():
        log.warning("Ollama's prompt will differ from the chat template's for some chats, such as one of: %s.", roles)
    tools = _tool_markup(markup)
    template = go_template(_completed(plain.steps), tools, markup.trimmed_roles())
    parser = ["PARSER qwen3-coder"] if tools and tools.call.key_to_value is not None else []
    return [f'TEMPLATE """{template}"""', *parser]


def _tool_markup(markup: Markup) -> ToolMarkup | None:
    if not markup.lists_tools():
        return None
    tools = markup.with_tools()
    if tools and (tools.call.key_to_value is None or call_tag(tools) == _XML_CALLS):
        return tools
    log.warning("The chat template's tools do not translate to Ollama's syntax, so the Modelfile's template has none.")
    return None


def _completed(steps: dict[Step, str]) -> dict[Step, str]:
    """Add the steps that the template refuses, since Ollama cannot refuse a conversation.

    Any other text than an answer becomes the user's, and an answer to nothing follows an empty question.
    """
    steps = dict(steps)
    asking = ("system", "aside", "tool")
    for previous in ("start", "assistant", "user", *asking):
        to_user = steps.setdefault(Step(previous, "user"), "\n\n")
        for kind in asking:
            steps.setdefault(Step(previous, kind), to_user)
    for previous, kind in product(("start", *asking), ("assistant", "prefill", "prompt")):
        is_in_users_turn = previous != "start" and steps[Step(previous, "user")] == "\n\n"
        to_user = "" if is_in_users_turn else steps[Step(previous, "user")]
        steps.setdefault(Step(previous, kind), to_user + steps.get(Step("user", kind), ""))
    return steps


def _tokenizer_warnings(gguf_name: str, vocabulary: Vocabulary, family: Family) -> Iterator[str]:
    rule, built_in = vocabulary.rule, family.ollama_rule
    if rule == "qwen35" and built_in == "qwen2":
        yield f"{_OLLAMA} cuts this model's words at combining marks, as in Hindi or Thai. Serve those with llama.cpp."
    elif built_in and built_in != (rule or "gemma"):
        yield f"{_OLLAMA} will give other ids: it tokenizes every {family.name} as {built_in} does. Use llama.cpp."
    elif rule == "qwen35":
        yield (
            f"{_OLLAMA} lacks this tokenizer's splitting rule, qwen35, and will cut words at combining marks, as in "
            "Hindi or Thai. Use llama.cpp, or give Ollama a copy with the nearest rule that it has: "
            f"gguf-new-metadata --pre-tokenizer deepseek-v3 {gguf_name} for-ollama.gguf"
        )
