"""Tokenizers and chat templates: from text and conversations to token ids."""

from glotta.tokenizer.chat.calls import with_room_for_calls
from glotta.tokenizer.chat.coverage import MOST_IGNORED_KEYS, Coverage
from glotta.tokenizer.chat.format import ChatFormat, TemplateRefusal, Turn
from glotta.tokenizer.chat.shims import Tools, features_of, shimmed
from glotta.tokenizer.chat.stops import find_stop_ids
from glotta.tokenizer.chat.stretches import with_stretches
from glotta.tokenizer.chat.threads import SHORT_MESSAGES, Thread, abridged, find_thread
from glotta.tokenizer.encoder import Encoder
from glotta.tokenizer.learning.bpe import SPLIT_RULE
from glotta.tokenizer.learning.extension import Extension, learn_extension, require_extensible, why_not_extensible
from glotta.tokenizer.learning.text_sample import Sample, draw_sample
from glotta.tokenizer.learning.training import train_into
from glotta.tokenizer.learning.whole_words import with_whole_words
from glotta.tokenizer.loading import as_reloaded, load_tokenizer, quiet_transformers, with_pipeline
from glotta.tokenizer.marks import NEVER_CHATTED, mark_new, mark_replacing, marked_new, replaces_base_vocabulary
from glotta.tokenizer.pipeline import (
    BYTE_TOKENS,
    SPACE,
    Pipeline,
    any_of,
    is_byte_level,
    is_plain_bpe,
    pipeline_of,
    steps_of,
)
from glotta.tokenizer.prepare import RunTokenizer, leading_ids, prepare_tokenizer, shims_needed_by, start_id_of
from glotta.tokenizer.saving import save_tokenizer
from glotta.tokenizer.spelling import Respelling, Spelling, respell

__all__ = [
    "BYTE_TOKENS",
    "MOST_IGNORED_KEYS",
    "NEVER_CHATTED",
    "SHORT_MESSAGES",
    "SPACE",
    "SPLIT_RULE",
    "ChatFormat",
    "Coverage",
    "Encoder",
    "Extension",
    "Pipeline",
    "Respelling",
    "RunTokenizer",
    "Sample",
    "Spelling",
    "TemplateRefusal",
    "Thread",
    "Tools",
    "Turn",
    "abridged",
    "any_of",
    "as_reloaded",
    "draw_sample",
    "features_of",
    "find_stop_ids",
    "find_thread",
    "is_byte_level",
    "is_plain_bpe",
    "leading_ids",
    "learn_extension",
    "load_tokenizer",
    "mark_new",
    "mark_replacing",
    "marked_new",
    "pipeline_of",
    "prepare_tokenizer",
    "quiet_transformers",
    "replaces_base_vocabulary",
    "require_extensible",
    "respell",
    "save_tokenizer",
    "shimmed",
    "shims_needed_by",
    "start_id_of",
    "steps_of",
    "train_into",
    "why_not_extensible",
    "with_pipeline",
    "with_room_for_calls",
    "with_stretches",
    "with_whole_words",
]
