"""Training a new byte-level BPE tokenizer, for causal language models."""

from typing import TYPE_CHECKING

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from glotta.tokenizer.chat.templates import CHATML
from glotta.tokenizer.learning.text_sample import Sample

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# Qwen 3.5's rule, which llama.cpp knows as "qwen35". Marks count as letters, so a vowel sign does not end a word.
SPLIT_RULE = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LONGEST_WORD = 64  # characters. Only in training, whose time grows with the square of a word's length

EOS = "<|endoftext|>"
PAD = "<|pad|>"
TURN_START = "<|im_start|>"
TURN_END = "<|im_end|>"
SPECIAL_TOKENS = [EOS, PAD, TURN_START, TURN_END]
SMALLEST_VOCABULARY = 256 + len(SPECIAL_TOKENS)


def learn(sample: Sample, vocab_size: int) -> "PreTrainedTokenizerBase":
    words = pre_tokenizers.Split(Regex(SPLIT_RULE), "isolated")
    short_words = pre_tokenizers.Split(Regex(rf"[\s\S]{{1,{LONGEST_WORD}}}"), "isolated")
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=min(vocab_size, SMALLEST_VOCABULARY + sample.size),  # it reserves memory for as many as are asked
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, short_words, as_bytes])
    tokenizer.train_from_iterator(sample.texts(), trainer)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    from transformers import PreTrainedTokenizerFast  # only now that the trainer has given its memory back

    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token=EOS,
        pad_token=PAD,
        extra_special_tokens=[TURN_START, TURN_END],
        chat_template=CHATML,
        clean_up_tokenization_spaces=False,
    )
