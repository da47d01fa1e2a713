"""From records to batches: examples, the token store, the order in which it is read, and micro-batches."""

from glotta.data.batching.dealing import Share, share_at
from glotta.data.batching.microbatches import SHARED_TOKEN_COST, MicroBatch, Unit, divide
from glotta.data.batching.mixture import Mixture
from glotta.data.batching.order import Epochs, Order
from glotta.data.batching.prefixes import lay_out, shared_lengths, sort_key
from glotta.data.corpus import Corpus, load_corpus, source_kinds
from glotta.data.encoding.conversations import ConversationEncoder
from glotta.data.encoding.documents import DocumentEncoder, Piece
from glotta.data.example import NO_LOSS, Example, Prediction, Segment, Taught, labelled
from glotta.data.lengths import Lengths, measure_lengths
from glotta.data.notes import template_faults
from glotta.data.repeats import Repeats, find_repeats
from glotta.data.shuffle import random_words, scramble
from glotta.data.store import Kind, Store
from glotta.data.survey import Excerpt, describe_base, guess_tokens, read_excerpt, token_counter
from glotta.data.views import Examples

__all__ = [
    "NO_LOSS",
    "SHARED_TOKEN_COST",
    "ConversationEncoder",
    "Corpus",
    "DocumentEncoder",
    "Epochs",
    "Example",
    "Examples",
    "Excerpt",
    "Kind",
    "Lengths",
    "MicroBatch",
    "Mixture",
    "Order",
    "Piece",
    "Prediction",
    "Repeats",
    "Segment",
    "Share",
    "Store",
    "Taught",
    "Unit",
    "describe_base",
    "divide",
    "find_repeats",
    "guess_tokens",
    "labelled",
    "lay_out",
    "load_corpus",
    "measure_lengths",
    "random_words",
    "read_excerpt",
    "scramble",
    "share_at",
    "shared_lengths",
    "sort_key",
    "source_kinds",
    "template_faults",
    "token_counter",
]
