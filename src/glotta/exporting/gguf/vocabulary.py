"""A tokenizer in llama.cpp's terms: byte-level BPE, or BPE in SentencePiece's style."""

from dataclasses import dataclass

from gguf import GGUFWriter, TokenType

from glotta.console import log
from glotta.exporting.gguf.refusal import Unsupported
from glotta.exporting.gguf.splitting import RULE_NAMES, rule_of
from glotta.model import StoredModel
from glotta.tokenizer import (
    BYTE_TOKENS,
    SPACE,
    Pipeline,
    any_of,
    is_byte_level,
    is_plain_bpe,
    leading_ids,
    pipeline_of,
    steps_of,
)

_BYTE_TOKENS = frozenset(BYTE_TOKENS)
_SPACE_STEPS = (
    {"type": "Prepend", "prepend": SPACE},
    {"type": "Replace", "pattern": {"String": " "}, "content": SPACE},
)


@dataclass(frozen=True)
class Vocabulary:
    source: StoredModel
    merges: list[list[str]]
    rule: str | None  # None for SentencePiece's style, which does not cut text into words
    adds_space: bool  # before the text, and after each special token
    added_bos: int | None  # the token that llama.cpp is to put before every prompt

    @classmethod
    def of(cls, source: StoredModel) -> "Vocabulary":
        name, pipeline = source.files.name, pipeline_of(source.tokenizer)
        model = pipeline["model"]
        if not is_plain_bpe(pipeline):
            raise Unsupported(name, f"its tokenizer is a {model['type']} of a kind that glotta does not convert")
        if source.tokenizer.eos_token_id is None:
            raise Unsupported(name, "its tokenizer has no EOS token")
        for step in steps_of(pipeline["normalizer"]):
            if step["type"] == "NFC":
                log.info("llama.cpp does not compose accents (NFC) as this tokenizer does. Give it composed text.")
            elif is_byte_level(pipeline) or step not in _SPACE_STEPS:
                raise Unsupported(name, f"llama.cpp lacks its tokenizer's normalizer, {step['type']}")
        if stripping := [token.content for token in source.encoder.added.values() if token.lstrip or token.rstrip]:
            log.warning("llama.cpp keeps the white space that this tokenizer drops beside %s.", " ".join(stripping[:4]))
        if is_byte_level(pipeline):
            return cls(source, model["merges"], _rule_name(pipeline, name), False, _added_bos(source))
        _check_sentencepiece(pipeline, name)
        return cls(source, model["merges"], None, _adds_space(source), _added_bos(source))

    def write(self, writer: GGUFWriter, rows: int, stop_ids: list[int]) -> None:
        """Add the tokenizer to the GGUF's metadata. llama.cpp needs a token for each of the embedding's `rows`."""
        tokenizer = self.source.tokenizer
        known = {id_: token for token, id_ in tokenizer.get_vocab().items()}
        tokens = [known.get(id_, f"[UNUSED{id_}]") for id_ in range(rows)]
        types = [self._type_of(id_, known[id_]) if id_ in known else TokenType.UNUSED for id_ in range(rows)]
        writer.add_tokenizer_model("gpt2" if self.rule else "llama")
        writer.add_tokenizer_pre(self.rule or "default")
        writer.add_token_list(tokens)
        writer.add_token_types(types)
        if self.rule:
            writer.add_token_merges([" ".join(pair) for pair in self.merges])
        else:  # llama.cpp joins the pair whose result scores highest, so a score is the rank of its first merge
            ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(self.merges)))}
            writer.add_token_scores([-float(ranks.get(token, len(self.merges))) for token in tokens])
        writer.add_add_space_prefix(self.adds_space)
        if tokenizer.chat_template:
            writer.add_chat_template(tokenizer.get_chat_template())
        self._write_special_ids(writer, stop_ids)

    def _type_of(self, id_: int, token: str) -> TokenType:
        if not self.rule and token in _BYTE_TOKENS:
            return TokenType.BYTE
        if not self.rule and id_ == self.source.tokenizer.unk_token_id:
            return TokenType.UNKNOWN
        if added := self.source.encoder.added.get(id_):
            return TokenType.CONTROL if added.special else TokenType.USER_DEFINED
        return TokenType.NORMAL

    def _write_special_ids(self, writer: GGUFWriter, stop_ids: list[int]) -> None:
        tokenizer = self.source.tokenizer
        # Without a BOS, llama.cpp would take token 1 or 11 for one.
        candidates = (self.added_bos, tokenizer.bos_token_id, tokenizer.eos_token_id)
        writer.add_bos_token_id(next(id_ for id_ in candidates if id_ is not None))
        writer.add_add_bos_token(self.added_bos is not None)
        writer.add_add_eos_token(False)
        if tokenizer.pad_token_id is not None:
            writer.add_pad_token_id(tokenizer.pad_token_id)
        if tokenizer.unk_token_id is not None:
            writer.add_unk_token_id(tokenizer.unk_token_id)
        slots = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
        for add, id_ in zip(slots, stop_ids, strict=False):
            add(id_)
        if left_over := tokenizer.convert_ids_to_tokens(stop_ids[len(slots) :]):
            log.warning("A GGUF holds three stop tokens, so only the Modelfile lists %s.", " ".join(left_over))


def _rule_name(pipeline: Pipeline, model: str) -> str:
    rule = rule_of(pipeline)
    if rule not in RULE_NAMES:
        spelled = " and then ".join(rule) or "nothing"
        raise Unsupported(model, f"its tokenizer splits text by {spelled}, for which glotta knows no llama.cpp rule")
    if RULE_NAMES[rule] == "tekken":
        log.warning("llama.cpp only approximates this tokenizer's rule, tekken. Ids can differ at combining marks.")
    return RULE_NAMES[rule]


def _check_sentencepiece(pipeline: Pipeline, name: str) -> None:
    for step in steps_of(pipeline["pre_tokenizer"]):
        if (step["type"], step.get("replacement")) != ("Metaspace", SPACE):
            raise Unsupported(name, f"llama.cpp lacks its tokenizer's pre-tokenizer, {step['type']}")
    model = pipeline["model"]
    if not model["byte_fallback"] or not model["vocab"].keys() >= _BYTE_TOKENS:
        raise Unsupported(name, "its tokenizer has no byte fallback, without which llama.cpp fails on a new character")
    merges, tokens = set(map(tuple, model["merges"])), model["vocab"]
    halves = ((token[:cut], token[cut:]) for token in tokens for cut in range(1, len(token)))
    if any(left in tokens and right in tokens and (left, right) not in merges for left, right in halves):
        log.warning("llama.cpp joins any two tokens that spell a third, and this tokenizer does not. Ids can differ.")


def _adds_space(source: StoredModel) -> bool:
    """Whether llama.cpp should put a space before each stretch of text between special tokens.

    It does so for every stretch or for none. The model's own prompts decide which.
    """

    def added_spaces(text: str) -> int:
        return "".join(source.tokenizer.tokenize(text)).count(SPACE) - text.count(" ")

    prompt = source.prompt("a")
    stretches = list(filter(None, any_of(list(source.tokenizer.get_added_vocab())).split(prompt)))
    adds_space = added_spaces(prompt) == len(stretches)
    if not adds_space and added_spaces("a"):
        log.info("To match chat prompts, llama.cpp will not put a space before plain text, as this tokenizer does.")
    return adds_space


def _added_bos(source: StoredModel) -> int | None:
    """The id that llama.cpp should put before every prompt, or None.

    A chat model was trained on what its template writes, so it gets a BOS only if the template writes one.
    """
    leading = leading_ids(source.tokenizer)
    if len(leading) > 1:
        raise Unsupported(source.files.name, "its tokenizer puts several tokens before a text, and llama.cpp only one")
    if not leading or (source.chat and source.encoder.encode_rendered(source.prompt("a"), [])[0][0] != leading[0]):
        return None
    return leading[0]
