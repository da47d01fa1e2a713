"""Finding the assistant's answers in a chat template's output, by rendering it. No template is known by name."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from jinja2 import TemplateSyntaxError

from glotta.errors import UserError, first_line
from glotta.internals import chat_templates
from glotta.records import SPEAKER_LABEL, Message
from glotta.tokenizer.chat.shims import Tools, is_plain, trial_call
from glotta.tokenizer.pipeline import any_of

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


_MARK = "GlottaAnswerMark"
_END = "GlottaHistoryMark"
_QUESTION: Message = {"role": "user", "content": "Question"}
_ANSWER: Message = {"role": "assistant", "content": _MARK}
TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")


class TemplateRefusal(UserError):
    """The template cannot render this conversation."""


@dataclass(frozen=True)
class Turn:
    """A rendered conversation up to one answer, split into the prompt used at inference, the answer and the rest."""

    prompt: str
    answer: str  # through the token that ends the turn
    trailer: str  # what the template writes after that
    note: str | None = None  # what was unusual about it, as a key for `data/notes.py`

    @property
    def span(self) -> tuple[int, int]:
        return len(self.prompt), len(self.prompt) + len(self.answer)

    @property
    def text(self) -> str:
        return self.prompt + self.answer + self.trailer


class ChatFormat:
    """Renders conversations with one chat template, and locates the answers in the text."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, template: str, for_plain: str | None = None) -> None:
        """`for_plain` is a quicker template that renders alike whatever has no tools and no reasoning."""
        self.template, self._for_plain = template, for_plain or template
        self._tokenizer = tokenizer
        self._added = any_of([token for token in tokenizer.get_added_vocab() if token.strip()])
        self._has_stock_renderer = chat_templates.has_stock_renderer(tokenizer)

    def around_question(self) -> tuple[str, str]:
        """The markup before and after the question, in a prompt of one turn."""
        mark = "GlottaQuestionMark"
        before, _, after = self.render([{"role": "user", "content": mark}], prompt=True).partition(mark)
        return before, after

    def render(self, messages: list[Message], tools: Tools = None, *, prompt: bool = False) -> str:
        template = self._for_plain if not tools and all(map(is_plain, messages)) else self.template
        try:
            if self._has_stock_renderer and tools is None and messages and all(map(_is_bare, messages)):
                given = {"messages": messages, "tools": None, "documents": None, "add_generation_prompt": prompt}
                return chat_templates.renderer_of(template)(**given, **self._tokenizer.special_tokens_map)
            return self._tokenizer.apply_chat_template(
                messages, tools=tools, chat_template=template, tokenize=False, add_generation_prompt=prompt
            )
        except TemplateSyntaxError as error:
            raise UserError(f"The chat template, line {error.lineno}: {error.message}", "Fix the template.") from None
        except Exception as error:  # a template is a program, and can fail in any way
            raise TemplateRefusal(f"the chat template refuses it: {first_line(error).rstrip('.')}") from None

    def specimen(self) -> tuple[str, str]:
        """The markup before and after the answer in a conversation of one exchange."""
        try:
            before, mark, after = self.render([_QUESTION, _ANSWER]).partition(_MARK)
        except TemplateRefusal as refusal:
            raise UserError(f"One question with one answer cannot be used: {refusal}.", "Fix data.template.") from None
        if not mark or _QUESTION["content"] not in before:
            raise UserError("The chat template does not write out the messages' content.", "Set another data.template.")
        return before, after

    @cached_property
    def end_of_turn(self) -> str | None:
        """The token with which the template closes an answer, if it does."""
        closing = self._added.findall(self.closing)
        return closing[-1] if closing else None

    @cached_property
    def takes_several_calls(self) -> bool:
        """Whether the template writes every tool call of a turn. Some write the first alone, and some refuse."""
        calls = [trial_call(f"{_MARK}{number}", number) for number in (1, 2)]
        try:
            return self.render([_QUESTION, {"role": "assistant", "content": "", "tool_calls": calls}]).count(_MARK) > 1
        except TemplateRefusal:
            return False

    def turn(self, messages: list[Message], tools: Tools) -> Turn:
        """Render a conversation and split it at its last message."""
        *history, last = messages
        whole, note = self.render(messages, tools), None
        if SPEAKER_LABEL in last:
            prompt = self.render([*history, last | {"content": last[SPEAKER_LABEL] + _MARK}], tools).partition(_MARK)[0]
        else:
            prompt = self.render(history, tools, prompt=True)
        if whole.startswith(prompt):
            rest = whole[len(prompt) :]
        else:
            prompt, rest, note = self._reconcile(prompt, whole, messages, tools)
        if self.end_of_turn is None:
            return Turn(prompt, rest.rstrip() + self._tokenizer.eos_token, "", note or "eos_appended")
        answer = rest.removesuffix(self._trailer) if self._trailer.strip() else rest
        answer = answer.rstrip()
        return Turn(prompt, answer, rest[len(answer) :], note)

    def _reconcile(self, prompt: str, whole: str, messages: list[Message], tools: Tools) -> tuple[str, str, str | None]:
        """The prompt, the text after it and a note, when the whole rendering does not start with the prompt.

        The template may write the history in another way once it is answered, so only what follows it is compared.
        """
        *history, last = messages
        header = self.render([*history, _ANSWER], tools).partition(_MARK)[0]
        asked, answered, before = prompt, whole, ""
        if (tails := self._after_history(messages, tools)) and prompt.endswith(tails[0]) and whole.endswith(tails[1]):
            (asked, answered, header), before = tails, prompt.removesuffix(tails[0])
        if answered.startswith(asked):
            return prompt, answered[len(asked) :], None
        start, shared = _shared_length(header, answered), _shared_length(asked, answered)
        opening = asked[shared:]
        if opening.isspace() and answered.startswith("</", shared):
            return prompt, answered[shared:], "closed_reasoning"
        tags = TAG.findall(opening)
        if len(tags) != 1 or not opening.rstrip().endswith(tags[0]):
            return prompt, answered[start:], None  # the prompt ends in a closed block

        # The prompt opens a block of reasoning that the finished turn lacks, or closes one that it has.
        content, reasoning = last["content"].lstrip(), last.get("reasoning_content")
        closer = tags[0][0] + "/" + tags[0][1:]
        if content.startswith(tags[0]) and closer in content:
            reasoning = content.removeprefix(tags[0]).partition(closer)[0].strip()
        if reasoning and reasoning.strip() not in answered[start:]:
            return prompt, f"{reasoning}\n{closer}\n\n{answered[start:].lstrip()}", None
        return (
            before + answered[:start],
            answered[start:],
            "unprompted_reasoning" if reasoning else "unopened_reasoning",
        )

    def _after_history(self, messages: list[Message], tools: Tools) -> tuple[str, str, str] | None:
        """What follows the history's last words: in the prompt, with the answer, and before a plain answer's text."""
        *earlier, latest, last = messages
        history = [*earlier, latest | {"content": latest["content"].rstrip() + _END}]
        asked, answered, plain = (
            self.render(history + more, tools, prompt=not more).partition(_END) for more in ([], [last], [_ANSWER])
        )
        return (asked[2], answered[2], plain[2].partition(_MARK)[0]) if asked[1] and answered[1] and plain[1] else None

    @cached_property
    def closing(self) -> str:
        """The text from an answer's end through its last closing token, without what ends a whole conversation."""
        at_the_end = self.specimen()[1]
        try:
            in_the_middle = self.render([_QUESTION, _ANSWER, _QUESTION]).partition(_MARK)[2]
        except TemplateRefusal:
            in_the_middle = at_the_end
        shared, tokens = _shared_length(at_the_end, in_the_middle), list(self._added.finditer(at_the_end))
        if not tokens:
            return ""
        last = tokens[0]
        for token in tokens[1:]:  # tokens that follow at once close the turn too; after a line break, the next begins
            if token.start() == last.end() and token.end() <= shared:
                last = token
        return at_the_end[: last.end()]

    @cached_property
    def _trailer(self) -> str:
        return self.specimen()[1].removeprefix(self.closing)


def _is_bare(message: Message) -> bool:
    """Whether a message is a role and a text alone. It needs none of `apply_chat_template`'s slow conversions."""
    return len(message) == 2 and type(message.get("content")) is str


def _shared_length(one: str, other: str) -> int:
    """The length of the common prefix, which never ends inside a tag."""
    length = len(os.path.commonprefix([one, other]))  # noqa: RUF071 (characters are what is meant)
    opened = one.rfind("<", 0, length)
    tag = TAG.match(one, opened) if opened >= 0 else None
    return opened if tag and tag.end() > length else length
