"""Reports what tokenizing skipped, cut or changed in a source, also when the store comes from the cache."""

from collections import Counter
from collections.abc import Iterator

from glotta.console import log
from glotta.data.store import Store
from glotta.recipe import PREFERENCE_OBJECTIVE

_LISTED = 10  # left-out records that are named in the log

_WARNINGS = {
    "skipped": "bad records skipped",
    "left_out": "records left out, because they are empty, or marked as bad or as not to be learned",
    "dropped": "records dropped, because not one whole answer fits in data.max_length={max_length}",
    "truncated": "conversations cut, at whole messages, to fit in data.max_length={max_length}",
    "lost_bytes": "bytes lost, because the tokenizer has no token for them",
    "unknown_tokens": "pieces of text that the tokenizer can only write as its unknown token",
    "unopened_reasoning": "answers without the reasoning that the template's prompt opens at inference "
    "(see data.template_args)",
    "unprompted_reasoning": "answers with reasoning that the template's prompt turns off at inference "
    "(see data.template_args)",
    "rewritten_history": "conversations whose earlier answers loss_on=all learns as the template rewrites them",
    "unlearned_ending": "conversations with text that is marked to be learned after their last answer, where the chat "
    "template leaves no way to learn it",
    "chosen_only": f"pairs whose chosen answer alone is learned, since train.objective is not {PREFERENCE_OBJECTIVE}",
    "eos_appended": "answers that got an EOS token, because the template has no token that ends a turn",
}
_REMARKS = {
    "spelled_special": "places where the text spells a special token, which stay ordinary text "
    "(see data.special_tokens)",
    "control": "places where the text spells a special token, which data.special_tokens=control reads as that token",
    "split_by_turn": "conversations that give one example for each answer, because the template rewrites earlier turns",
    "split_calls": "conversations in which each tool call gets a turn, because the template has room for one in each",
    "closed_reasoning": "answers without reasoning, which begin by closing the block that the template's prompt opens",
    "opening_answer": "conversations that open with an assistant turn, which is context only",
    "unanswered_ending": "conversations that go on after their last answer, with messages that nothing learns from",
}
# A note's key may have a subject, after a colon.
_TEMPLATE_FAULTS = {
    "omitted": "conversations in which the chat template leaves out {}",
    "repeated_text": "conversations in which the chat template repeats text inside an answer",
    "ignored_key": 'conversations with the key "{}" in a message, which neither glotta nor the chat template uses',
}


def template_faults(counts: Counter[str]) -> Iterator[tuple[str, int]]:
    """Says what a chat template has left out, repeated or ignored, each with its number of conversations."""
    for key, count in sorted((+counts).items()):
        kind, _, subject = key.partition(":")
        if kind in _TEMPLATE_FAULTS:
            yield _TEMPLATE_FAULTS[kind].format(subject), count


def report_notes(name: str, store: Store, max_length: int) -> None:
    counts = store.manifest.counts
    for notes, say in ((_WARNINGS, log.warning), (_REMARKS, log.info)):
        for key, text in notes.items():
            if counts[key]:
                say("%s: %s: %s.", name, text.format(max_length=max_length), f"{counts[key]:,}")
    for text, count in template_faults(counts):
        log.warning("%s: %s: %s.", name, text, f"{count:,}")
    left_out = store.left_out()
    for line in left_out[:_LISTED]:
        log.info("  %s", line)
    if len(left_out) > _LISTED:
        log.info("  and %s more, listed in %s", f"{len(left_out) - _LISTED:,}", store.folder / "left_out")
