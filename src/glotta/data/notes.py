"""Reports what tokenizing skipped, cut or changed in a source, also when the store comes from the cache."""

from glotta.console import log
from glotta.data.store import Store
from glotta.recipe import PREFERENCE_OBJECTIVE

_LISTED = 10  # left-out records that are named in the log

_WARNINGS = {
    "skipped": "bad records skipped",
    "dropped": "records dropped, because not one whole answer fits in data.max_length={max_length}",
    "truncated": "conversations cut, at whole messages, to fit in data.max_length={max_length}",
    "lost_bytes": "bytes lost, because the tokenizer has no token for them",
    "unknown_tokens": "pieces of text that the tokenizer can only write as its unknown token",
    "unopened_reasoning": "answers without the reasoning that the template's prompt opens at inference",
    "omitted_text": "turns in which the chat template leaves out a message, or its reasoning",
    "rewritten_history": "conversations whose earlier answers loss_on=all learns as the template rewrites them",
    "chosen_only": f"pairs whose chosen answer alone is learned, since train.objective is not {PREFERENCE_OBJECTIVE}",
    "eos_appended": "answers that got an EOS token, because the template has no token that ends a turn",
}
_REMARKS = {
    "spelled_special": "places where the text spells a special token, which stay ordinary text",
    "split_by_turn": "conversations that give one example for each answer, because the template rewrites earlier turns",
    "opening_answer": "conversations that open with an assistant turn, which is context only",
    "unanswered_ending": "conversations that go on after their last answer, with messages that nothing learns from",
}


def report_notes(name: str, store: Store, max_length: int) -> None:
    counts = store.manifest.counts
    for notes, say in ((_WARNINGS, log.warning), (_REMARKS, log.info)):
        for key, text in notes.items():
            if counts[key]:
                say("%s: %s: %s.", name, text.format(max_length=max_length), f"{counts[key]:,}")
    left_out = store.left_out()
    for line in left_out[:_LISTED]:
        log.info("  %s", line)
    if len(left_out) > _LISTED:
        log.info("  and %s more, listed in %s", f"{len(left_out) - _LISTED:,}", store.folder / "left_out")
