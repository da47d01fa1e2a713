"""Training a new WordPiece tokenizer, for masked language models."""

from typing import TYPE_CHECKING

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from glotta.console import counted, log
from glotta.errors import UserError
from glotta.tokenizer.learning.text_sample import Sample

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

PAD = "[PAD]"
UNK = "[UNK]"
CLS = "[CLS]"
SEP = "[SEP]"
MASK = "[MASK]"
SPECIAL_TOKENS = [PAD, UNK, CLS, SEP, MASK]
SMALLEST_VOCABULARY = len(SPECIAL_TOKENS) + 2  # one letter, at the start of a word and inside it

_MOST_UNKNOWN = 0.05  # of the text's characters

# BERT's normalizer is left out: even when cased it deletes the joiners that Persian and Sinhala are spelled with.
_WORDS = pre_tokenizers.Sequence(
    [
        pre_tokenizers.BertPreTokenizer(),
        # Each Han character stands alone, as in BERT. A word beyond 100 characters would be one [UNK], so it is cut.
        pre_tokenizers.Split(Regex(r"\p{Han}|\P{Han}{1,64}[\p{M}&&\P{Han}]{0,32}"), "isolated"),
    ]
)


def learn(sample: Sample, vocab_size: int) -> "PreTrainedTokenizerBase":
    alphabet = _fit_alphabet(sample.character_counts, vocab_size)
    vocabulary = _learn_vocabulary(sample, alphabet, vocab_size)
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token=UNK))
    tokenizer.pre_tokenizer = _WORDS
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{CLS} $A {SEP}",
        pair=f"{CLS} $A {SEP} $B:1 {SEP}:1",
        special_tokens=[(token, vocabulary[token]) for token in (CLS, SEP)],
    )
    tokenizer.decoder = decoders.WordPiece()
    from transformers import PreTrainedTokenizerFast  # BertTokenizer would put its own pipeline in place of this one

    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token=PAD,
        unk_token=UNK,
        cls_token=CLS,
        sep_token=SEP,
        mask_token=MASK,
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
    )


def _learn_vocabulary(sample: Sample, alphabet: list[str], vocab_size: int) -> dict[str, int]:
    # Left to itself the trainer numbers the "##" forms in hash order, and then breaks ties differently in each run.
    fixed = SPECIAL_TOKENS + [form for character in alphabet for form in _forms(character)]
    trainer = trainers.WordPieceTrainer(
        vocab_size=min(vocab_size, len(fixed) + sample.size),  # it reserves memory for as many as are asked
        special_tokens=fixed,
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        show_progress=False,
    )
    learner = Tokenizer(models.WordPiece(unk_token=UNK))
    learner.pre_tokenizer = _WORDS
    learner.train_from_iterator(sample.texts(), trainer)
    return learner.get_vocab(with_added_tokens=False)


def _fit_alphabet(counts: dict[str, int], vocab_size: int) -> list[str]:
    """Every character of the text, or as many of the commonest as there is room for."""
    characters = sorted(filter(_forms, counts), key=lambda character: -counts[character])
    needed, kept = len(SPECIAL_TOKENS), []
    for character in characters:
        needed += len(_forms(character))
        if needed <= vocab_size:
            kept.append(character)
    if left_out := characters[len(kept) :]:
        share = sum(counts[each] for each in left_out) / sum(counts[each] for each in characters)
        cause = (
            f"--vocab-size {vocab_size} has no room for {counted(len(left_out), 'character')}, {share:.2%} of the "
            f"text, whose words become {UNK}. The alphabet alone takes {needed:,} tokens."
        )
        if share > _MOST_UNKNOWN:
            raise UserError(f"{cause}", "Raise --vocab-size above that.")
        log.warning("%s Raise --vocab-size above that, to keep them and to learn longer pieces.", cause)
    return kept


def _forms(character: str) -> list[str]:
    """The tokens that a character needs: none for a space, one if it always stands alone, else also one with "##"."""
    words = len(_WORDS.pre_tokenize_str(character * 2))
    return [[], [character, f"##{character}"], [character]][words]
