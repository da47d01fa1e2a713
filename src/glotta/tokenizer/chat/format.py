"""Finding the assistant's answers in a chat template's output, by rendering it. No template is known by name."""

from __future__ import annotations

import os
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from jinja2 import TemplateSyntaxError

from glotta.errors import UserError, first_line
from glotta.records import SPEAKER_LABEL, Message
from glotta.tokenizer.chat.shims import Tools
from glotta.tokenizer.encoder import any_of

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


_MARK = "GlottaAnswerMark"
_QUESTION: Message = {"role": "user", "content": "Question"}
_ANSWER: Message = {"role": "assistant", "content": _MARK}
_TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")


class TemplateRefusal(UserError):
    """The template cannot render this conversation."""


@dataclass(frozen=True)
class Turn:
    """A rendered conversation up to one answer, split into the prompt used at inference, the answer and the rest."""

    prompt: str
    answer: str  # through the token that ends the turn
    trailer: str  # what the template writes after that

    @property
    def span(self) -> tuple[int, int]:
        return len(self.prompt), len(self.prompt) + len(self.answer)

    @property
    def text(self) -> str:
        return self.prompt + self.answer + self.trailer


class ChatFormat:
    """Renders conversations with one chat template, and locates the answers in the text."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, template: str) -> None:
        self.template = template
        self._tokenizer = tokenizer
        self._added = any_of([token for token in tokenizer.get_added_vocab() if token.strip()])

    def render(self, messages: list[Message], tools: Tools = None, *, prompt: bool = False) -> str:
        try:
            return self._tokenizer.apply_chat_template(
                messages, tools=tools, chat_template=self.template, tokenize=False, add_generation_prompt=prompt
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
        closing = self._added.findall(self._closing)
        return closing[-1] if closing else None

    def turn(self, messages: list[Message], tools: Tools, notes: Counter[str]) -> Turn:
        """Render a conversation and split it at its last message. Anything unusual is counted in `notes`."""
        *history, last = messages
        whole = self.render(messages, tools)
        if SPEAKER_LABEL in last:
            prompt = self.render([*history, last | {"content": last[SPEAKER_LABEL] + _MARK}], tools).partition(_MARK)[0]
        else:
            prompt = self.render(history, tools, prompt=True)
        if whole.startswith(prompt):
            rest = whole[len(prompt) :]
        else:
            prompt, rest = self._reconcile(prompt, whole, messages, tools, notes)
        notes["omitted_text"] += _omits_text(prompt + rest, messages)
        if self.end_of_turn is None:
            notes["eos_appended"] += 1
            return Turn(prompt, rest.rstrip() + self._tokenizer.eos_token, "")
        answer = rest.removesuffix(self._trailer) if self._trailer.strip() else rest
        answer = answer.rstrip()
        return Turn(prompt, answer, rest[len(answer) :])

    def _reconcile(
        self, prompt: str, whole: str, messages: list[Message], tools: Tools, notes: Counter[str]
    ) -> tuple[str, str]:
        """The prompt and the text after it, when the whole rendering does not start with the generation prompt."""
        header = self.render([*messages[:-1], _ANSWER], tools).partition(_MARK)[0]
        start = _shared_length(header, whole)
        opening = prompt[_shared_length(prompt, whole) :]
        tags = _TAG.findall(opening)
        if len(tags) != 1 or not opening.rstrip().endswith(tags[0]):
            return prompt, whole[start:]  # the history is rewritten, or the prompt ends in a closed block

        # The prompt opens a block of reasoning, and the template leaves that block out of a finished turn.
        content, reasoning = messages[-1]["content"].lstrip(), messages[-1].get("reasoning_content")
        closer = tags[0][0] + "/" + tags[0][1:]
        if content.startswith(tags[0]) and closer in content:
            reasoning = content.removeprefix(tags[0]).partition(closer)[0].strip()
        if reasoning and reasoning.strip() not in whole[start:]:
            return prompt, f"{reasoning}\n{closer}\n\n{whole[start:].lstrip()}"
        notes["unopened_reasoning"] += 1
        return whole[:start], whole[start:]

    @cached_property
    def _closing(self) -> str:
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
        return self.specimen()[1].removeprefix(self._closing)


def _omits_text(rendered: str, messages: list[Message]) -> bool:
    """Whether the answer, or a message since the one before it, is missing. A template may escape or trim them."""
    since = next((n + 1 for n in range(len(messages) - 2, -1, -1) if messages[n]["role"] == "assistant"), 0)
    texts = [message["content"] for message in messages[since:]] + [messages[-1].get("reasoning_content") or ""]
    return any(words[-1] not in rendered for text in texts if (words := re.findall(r"\w+", text[-80:])))


def _shared_length(one: str, other: str) -> int:
    """The length of the common prefix, which never ends inside a tag."""
    length = len(os.path.commonprefix([one, other]))  # noqa: RUF071 (characters are what is meant)
    opened = one.rfind("<", 0, length)
    tag = _TAG.match(one, opened) if opened >= 0 else None
    return opened if tag and tag.end() > length else length
