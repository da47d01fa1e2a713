"""Lets any template carry tools, reasoning and system turns, by rewriting the messages before it sees them.

A template that has no place for one of these drops it in silence, or fails. Each shim is Jinja that goes in front of
the template, and is used only if a trial shows that the template lacks the feature.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from glotta.records import Message
from glotta.tokenizer.chat.jinja import literal

Tools = list[dict[str, Any]] | None
Render = Callable[[str, list[Message], Tools], str]  # returns "" if the template fails

PLAIN_FEATURES = ("content", "system")

_MARK = "GlottaMark"
_USER: Message = {"role": "user", "content": "Question"}
_ANSWER: Message = {"role": "assistant", "content": "Answer"}
_PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "A city."}}, "required": []}
_TOOL = {"type": "function", "function": {"name": _MARK, "description": "A tool.", "parameters": _PARAMETERS}}


def trial_call(value: str, number: int = 1) -> dict[str, Any]:
    return {"id": f"call{number:05}", "type": "function", "function": {"name": "look_up", "arguments": {"city": value}}}


def _call(value: str) -> Message:
    return {"role": "assistant", "content": "", "tool_calls": [trial_call(value)]}


def _each_message(body: str) -> str:
    """Jinja that rebuilds `messages`. `body` appends to `glotta.out` whatever replaces the message `m`."""
    return (
        "{%- set glotta = namespace(out=[], held='') %}{%- for m in messages %}"
        + "".join(line.strip() for line in body.splitlines())
        + "{%- endfor %}{%- set messages = glotta.out %}\n"
    )


def _where(condition: str, replacement: str, before: str = "") -> str:
    """Jinja that swaps each message `m` that meets `condition` for `replacement`, after running `before`."""
    return _each_message(
        f"{{%- if {condition} %}}{before}{{%- set glotta.out = glotta.out + [{replacement}] %}}"
        "{%- else %}{%- set glotta.out = glotta.out + [m] %}{%- endif %}"
    )


_CONTENT_AS_PARTS = _where("m.content is string", "dict(m, content=[{'type': 'text', 'text': m.content}])")
_SYSTEM_IN_USER_TURN = _each_message(r"""
    {%- if m.role == 'system' %}{%- set glotta.held = glotta.held + m.content + '\n\n' %}
    {%- else %}{%- set glotta.out = glotta.out + [dict(m, content=glotta.held + m.content) if glotta.held else m] %}
    {%- set glotta.held = '' %}{%- endif %}
""")
_THINK_TAGS = r"dict(m, content='<think>\n' + m.reasoning_content + '\n</think>\n\n' + (m.content or ''))"
_TEXT_AS_REASONING = _where(
    "m.tool_calls and m.reasoning_content and m.content",
    "dict(m, content='', reasoning_content=glotta.held, thinking=glotta.held)",  # transformers has filled both
    before=r"{%- set glotta.held = m.reasoning_content + '\n\n' + m.content %}",
)
_RESULTS_AS_TEXT = _each_message(r"""
    {%- if m.role == 'tool' %}
    {%- set glotta.held = glotta.held + '<tool_response>\n' + m.content + '\n</tool_response>\n' %}
    {%- if loop.last or loop.nextitem.role not in ('tool', 'user') %}
    {%- set glotta.out = glotta.out + [{'role': 'user', 'content': glotta.held | trim}] %}{%- set glotta.held = '' %}
    {%- endif %}
    {%- else %}{%- set glotta.out = glotta.out + [dict(m, content=glotta.held + m.content) if glotta.held else m] %}
    {%- set glotta.held = '' %}{%- endif %}
""")
_CALLS_AS_TEXT = _where(
    "m.tool_calls",
    "{'role': m.role, 'content': glotta.held | trim, 'reasoning_content': m.reasoning_content or ''}",
    before=r"""{%- set glotta.held = m.content or '' %}{%- for call in m.tool_calls %}
    {%- set spelled = {'name': call.function.name, 'arguments': call.function.arguments} | tojson %}
    {%- set glotta.held = glotta.held + '\n<tool_call>\n' + spelled + '\n</tool_call>' %}{%- endfor %}""",
)
_CALLS_WITH_JSON_STRINGS = _where(
    "m.tool_calls",
    "dict(m, content=m.content or none, tool_calls=glotta.held)",
    before="""{%- set glotta.held = [] %}{%- for call in m.tool_calls %}
    {%- set function = dict(call.function, arguments=call.function.arguments | tojson) %}
    {%- set glotta.held = glotta.held + [dict(call, function=function)] %}{%- endfor %}""",
)
_CALLS_WITH_IDS = _each_message("""
    {%- if m.tool_calls %}{%- set calls = namespace(all=[]) %}{%- set turn = loop.index %}
    {%- for call in m.tool_calls %}
    {%- set calls.all = calls.all + [dict(call, id=call.id or 'c%04d%04d' | format(turn, loop.index))] %}{%- endfor %}
    {%- set glotta.held = calls.all %}{%- set glotta.out = glotta.out + [dict(m, tool_calls=calls.all)] %}
    {%- elif m.role == 'tool' and glotta.held %}{%- set call = glotta.held[0] %}{%- set glotta.held = glotta.held[1:] %}
    {%- set glotta.out = glotta.out + [dict({'tool_call_id': call.id, 'name': call.function.name}, **m)] %}
    {%- else %}{%- set glotta.out = glotta.out + [m] %}{%- endif %}
""")
_TOOLS_IN_SYSTEM_TURN = (
    r"{%- if tools %}{%- set own = [messages[0].content] if messages[0].role == 'system' else [] %}"
    r"{%- set listed = '<tools>\n' + tools | map('tojson') | join('\n') + '\n</tools>' %}"
    r"{%- set messages = [{'role': 'system', 'content': (own + [listed]) | join('\n\n')}] + messages[own | length:] %}"
    "{%- set tools = none %}{%- endif %}\n"
)


@dataclass(frozen=True)
class Shim:
    """Jinja that gives a template one feature that it lacks."""

    feature: str
    jinja: str
    effect: str  # for the log
    ending: str = ""  # Jinja that goes after the template


@dataclass(frozen=True)
class _Trial:
    """A test conversation for one feature, and the shims to try if the template fails it."""

    feature: str
    messages: list[Message]  # the template has the feature if each mark comes through
    remedies: dict[str, str]  # effect: Jinja, best first
    tools: Tools = None
    not_twice: list[Message] | None = None  # another conversation, whose mark must not be doubled


# A later shim goes in front of the earlier ones, and so may rely on them.
_TRIALS = (
    _Trial(
        "content", [_USER, _ANSWER | {"content": _MARK}], {"content is passed as a list of parts": _CONTENT_AS_PARTS}
    ),
    _Trial(
        "system",
        [{"role": "system", "content": _MARK}, _USER],
        {"system turns are put at the start of the next turn": _SYSTEM_IN_USER_TURN},
    ),
    _Trial(
        "reasoning",
        [_USER, _ANSWER | {"reasoning_content": _MARK}],
        {
            **{
                f"reasoning is passed as {key}": _where("m.reasoning_content", f"dict(m, {key}=m.reasoning_content)")
                for key in ("thinking", "reasoning")
            },
            "reasoning is written between <think> tags": _where("m.reasoning_content", _THINK_TAGS),
            "an answer's reasoning is written between <think> tags": _where(
                "m.reasoning_content and not m.tool_calls", _THINK_TAGS
            ),
        },
        not_twice=[_USER, _call("Lisbon") | {"reasoning_content": _MARK}],
    ),
    _Trial(
        "tool_calls",
        [_USER, _call(_MARK)],
        {
            "the arguments of tool calls are passed as JSON text": _CALLS_WITH_JSON_STRINGS,
            "tool calls are written between <tool_call> tags": _CALLS_AS_TEXT,
        },
    ),
    _Trial(
        "reasoning",
        [_USER, _call("Lisbon") | {"content": _MARK, "reasoning_content": _MARK}],
        {
            "text beside a call is added to its reasoning": _TEXT_AS_REASONING,
            "a call's reasoning is written between <think> tags": _where(
                "m.reasoning_content and m.tool_calls", _THINK_TAGS
            ),
        },
    ),
    _Trial(
        "tool_results",
        [_USER, _call("Lisbon"), {"role": "tool", "content": _MARK, "tool_call_id": "call00001", "name": "look_up"}],
        {"tool results are written as user turns, between <tool_response> tags": _RESULTS_AS_TEXT},
    ),
    _Trial("tools", [_USER], {"tools are listed in the system turn": _TOOLS_IN_SYSTEM_TURN}, tools=[_TOOL]),
    _Trial(
        "tool_results",
        [_USER, _call("Lisbon"), {"role": "tool", "content": _MARK}],
        {"tool calls and their results are given ids": _CALLS_WITH_IDS},
    ),
)


def find_shims(template: str, render: Render) -> list[Shim]:
    """The shims that `template` needs, in the order in which they must run."""
    shims: list[Shim] = []
    for trial in _TRIALS:
        if _passes(trial, shimmed(template, shims), render):
            continue
        candidates = (Shim(trial.feature, jinja, effect) for effect, jinja in trial.remedies.items())
        shims[:0] = [shim for shim in candidates if _passes(trial, shimmed(template, [shim, *shims]), render)][:1]
    asked, answered = (render(shimmed(template, shims), turns, None) for turns in ([_USER], [_USER, _ANSWER]))
    header = answered.partition(_ANSWER["content"])[0].removeprefix(asked).rstrip(" ")
    if asked and answered.startswith(asked) and header.strip() and "add_generation_prompt" not in template:
        ending = f"{{% if add_generation_prompt %}}{{{{ {literal(header)} }}}}{{% endif %}}"
        shims.append(Shim("content", "", f"a prompt ends in {header!r}, which it had no way to ask for", ending))
    return shims


def shimmed(template: str, shims: Collection[Shim]) -> str:
    """The template's source with `shims` added."""
    ending = "".join(shim.ending for shim in shims)
    # Jinja drops a template's last line break, and must still do so when more follows.
    return "".join(shim.jinja for shim in shims) + (template.removesuffix("\n") if ending else template) + ending


def is_plain(message: Message) -> bool:
    """Whether a message has none but `PLAIN_FEATURES`."""
    return message["role"] != "tool" and "tool_calls" not in message and "reasoning_content" not in message


def features_of(messages: list[Message], tools: Tools) -> Iterator[str]:
    """The features that a conversation uses. A shim changes nothing for a conversation without its feature."""
    yield "content"
    if tools:
        yield from ("tools", "system")
    for message in messages:
        if message["role"] == "system":
            yield "system"
        if message["role"] == "tool":
            yield "tool_results"
        if message.get("tool_calls"):
            yield from ("tool_calls", "tool_results")
        if message.get("reasoning_content"):
            yield "reasoning"


def _passes(trial: _Trial, template: str, render: Render) -> bool:
    text = render(template, trial.messages, trial.tools)
    is_python = f"'{_MARK}'" in text.replace(f"='{_MARK}'", "")  # the repr of a dict
    is_doubled = trial.not_twice and render(template, trial.not_twice, None).count(_MARK) > 1
    return text.count(_MARK) >= max(1, str(trial.messages).count(_MARK)) and not (is_python or is_doubled)
