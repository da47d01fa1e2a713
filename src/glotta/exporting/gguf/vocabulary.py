"""A tokenizer in llama.cpp's terms: byte-level BPE, or BPE in SentencePiece's style."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from gguf import GGUFWriter, TokenType

from glotta.console import log
from glotta.exporting.gguf.splitting import APPROXIMATED, RULE_NAMES, joins_marks, rule_of
from glotta.model import StoredModel
from glotta.tokenizer import BYTE_TOKENS, SPACE, Pipeline, any_of, is_byte_level, leading_ids, pipeline_of, steps_of

_BYTE_TOKENS = frozenset(BYTE_TOKENS)
# llama.cpp drops the white space after added tokens only in a model whose name says that it is a Phi 3. It then does
# so after all but the first three of these, and fails unless all four exist.
_PHI3_NAME = re.compile(r"(phi)-?(3)", re.IGNORECASE)
_PHI3_TOKENS = ("<unk>", "<s>", "<|endoftext|>", "</s>")


@dataclass(frozen=True)
class Vocabulary:
    """The tokenizer of a model that `gguf_obstacle` has passed."""

    source: StoredModel
    has_renderer: bool = False  # whether Ollama writes the prompts with code of its own, BOS included

    @cached_property
    def rule(self) -> str | None:
        """The name of the splitting rule, or None for SentencePiece's style, which does not cut text into words."""
        if not is_byte_level(self._pipeline):
            return None
        # Ollama lacks qwen35, which differs from qwen2 only at combining marks.
        needs_marks = self._own_rule != "qwen35" or joins_marks(self._pipeline)
        return self._own_rule if needs_marks else "qwen2"

    @cached_property
    def adds_space(self) -> bool:
        """Whether llama.cpp should put a space before each stretch of text between added tokens.

        It does so for every stretch or for none. The model's own prompts decide which.
        """
        if self.rule:
            return False
        prompt = self.source.prompt("a")
        for token in self._stripping:
            prompt = re.sub(rf"(?<={re.escape(token)})\s+", "", prompt)
        stretches = list(filter(None, any_of(list(self.source.tokenizer.get_added_vocab())).split(prompt)))
        return self._added_spaces(prompt) == len(stretches)

    @cached_property
    def added_bos(self) -> int | None:
        """The id that llama.cpp should put before every prompt, or None.

        A chat model was trained on what its template writes, so it gets a BOS only if the template writes one.
        """
        source, leading = self.source, leading_ids(self.source.tokenizer)
        if not leading or (source.chat and source.encoder.encode_rendered(source.prompt("a"), [])[0][0] != leading[0]):
            return None
        return leading[0]

    @cached_property
    def joins_by_score(self) -> bool:
        """Whether the merges allow what SentencePiece does: joining any two tokens that spell a third."""
        merges, tokens = set(map(tuple, self._merges)), self._pipeline["model"]["vocab"]
        ordinary = (token for token, id_ in tokens.items() if id_ not in self.source.encoder.added)
        halves = ((token[:cut], token[cut:]) for token in ordinary for cut in range(1, len(token)))
        return all(pair in merges for pair in halves if pair[0] in tokens and pair[1] in tokens)

    def model_name(self, name: str) -> str:
        """`name`, changed if need be so that llama.cpp treats white space as this tokenizer does."""
        if not self._strips_like_phi3:
            return _PHI3_NAME.sub(r"\1 \2", name)
        return name if _PHI3_NAME.search(name) else f"{name} (phi3)"

    def log_differences(self) -> None:
        """Say where llama.cpp's ids will differ from the tokenizer's."""
        if any(step["type"] == "NFC" for step in steps_of(self._pipeline["normalizer"])):
            log.info("llama.cpp does not compose accents (NFC) as this tokenizer does. Give it composed text.")
        if not self.rule and not self.adds_space and self._added_spaces("a"):
            log.info("To match chat prompts, llama.cpp will not put a space before plain text, as this tokenizer does.")
        if self.rule and self.rule != self._own_rule:
            log.info(
                "The file names the splitting rule qwen2, since Ollama lacks qwen35. They differ only beside combining "
                "marks, which no token of this vocabulary joins to a letter."
            )
        for warning in self._warnings():
            log.warning("%s", warning)

    def write(self, writer: GGUFWriter, rows: int, stop_ids: list[int]) -> None:
        """Add the tokenizer to the GGUF's metadata. llama.cpp needs a token for each of the embedding's `rows`."""
        tokenizer = self.source.tokenizer
        known = {id_: token for token, id_ in tokenizer.get_vocab().items()}
        tokens = [known.get(id_, f"[UNUSED{id_}]") for id_ in range(rows)]
        types = [self._type_of(id_, known[id_]) if id_ in known else TokenType.UNUSED for id_ in range(rows)]
        writer.add_tokenizer_model(self._algorithm)
        writer.add_tokenizer_pre(self.rule or "default")
        writer.add_token_list(tokens)
        writer.add_token_types(types)
        if self.rule or not self.adds_space:  # Ollama reads a Gemma 4's merges, whichever algorithm is named
            writer.add_token_merges([" ".join(pair) for pair in self._merges])
        if not self.rule:  # the pair whose result scores highest is joined, so a score is the rank of its first merge
            ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(self._merges)))}
            writer.add_token_scores([-float(ranks.get(token, len(self._merges))) for token in tokens])
        writer.add_add_space_prefix(self.adds_space)
        if tokenizer.chat_template:
            writer.add_chat_template(tokenizer.get_chat_template())
        self._write_special_ids(writer)
        self._write_stop_ids(writer, stop_ids)

    @cached_property
    def _pipeline(self) -> Pipeline:
        return pipeline_of(self.source.tokenizer)

    @property
    def _merges(self) -> list[list[str]]:
        return self._pipeline["model"]["merges"]

    @property
    def _own_rule(self) -> str:
        return RULE_NAMES[rule_of(self._pipeline)]

    @cached_property
    def _algorithm(self) -> str:
        """llama.cpp's name for the way to tokenize. "gemma4" follows the merges, and always adds a BOS and no space."""
        if self.rule:
            return "gpt2"
        fits_gemma4 = self.added_bos is not None and not self._added_spaces("a")
        return "gemma4" if fits_gemma4 and (self.has_renderer or not self.joins_by_score) else "llama"

    @cached_property
    def _stripping(self) -> list[str]:
        """The tokens that swallow the white space after them."""
        return [token.content for token in self.source.encoder.added.values() if token.rstrip]

    @cached_property
    def _strips_like_phi3(self) -> bool:
        added = {token.content for token in self.source.encoder.added.values()}
        return added >= set(_PHI3_TOKENS) and any(token in self.source.prompt("a") for token in self._stripping)

    def _warnings(self) -> Iterator[str]:
        added = self.source.encoder.added.values()
        kept = [token.content for token in added if token.lstrip or (token.rstrip and not self._strips_like_phi3)]
        if kept:
            yield f"llama.cpp keeps the white space that this tokenizer drops beside {' '.join(kept[:4])}."
        if self.rule in APPROXIMATED:
            yield f"llama.cpp only approximates this tokenizer's rule, {self.rule}. Ids can differ at combining marks."
        if self._algorithm == "llama" and not self.joins_by_score:
            yield "llama.cpp joins any two tokens that spell a third, and this tokenizer does not. Ids can differ."

    def _added_spaces(self, text: str) -> int:
        return "".join(self.source.tokenizer.tokenize(text)).count(SPACE) - text.count(" ")

    def _type_of(self, id_: int, token: str) -> TokenType:
        if not self.rule and token in _BYTE_TOKENS:
            return TokenType.BYTE
        if not self.rule and id_ == self.source.tokenizer.unk_token_id:
            return TokenType.UNKNOWN
        added = self.source.encoder.added.get(id_)
        if added and added.special:
            return TokenType.CONTROL
        # Gemma's runs of white space are added tokens that merges reach too. As user-defined ones, spaces would print
        # as "▁▁", and Ollama would cut a run of line breaks into single ones.
        is_run = not self.rule and token.replace(SPACE, " ").isspace() and token in self._pipeline["model"]["vocab"]
        return TokenType.USER_DEFINED if added and not is_run else TokenType.NORMAL

    def _write_special_ids(self, writer: GGUFWriter) -> None:
        tokenizer = self.source.tokenizer
        # Without a BOS, llama.cpp would take token 1 or 11 for one.
        candidates = (self.added_bos, tokenizer.bos_token_id, tokenizer.eos_token_id)
        writer.add_bos_token_id(next(id_ for id_ in candidates if id_ is not None))
        # Ollama would add a second BOS to its renderer's. Under "gemma4", llama.cpp adds one whatever this says.
        writer.add_add_bos_token(self.added_bos is not None and not (self.has_renderer and self._algorithm == "gemma4"))
        writer.add_add_eos_token(False)
        if tokenizer.pad_token_id is not None:
            writer.add_pad_token_id(tokenizer.pad_token_id)
        if tokenizer.unk_token_id is not None:
            writer.add_unk_token_id(tokenizer.unk_token_id)

    def _write_stop_ids(self, writer: GGUFWriter, stop_ids: list[int]) -> None:
        slots = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
        # Without an end of turn, Ollama would stop a Gemma at token 106.
        for add, id_ in zip(slots, stop_ids if len(stop_ids) > 1 else stop_ids * 2, strict=False):
            add(id_)
        writer.add_array("tokenizer.ggml.eos_token_ids", stop_ids)  # Ollama's list
        if left_over := self.source.tokenizer.convert_ids_to_tokens(stop_ids[len(slots) :]):
            log.warning("llama.cpp takes three stop tokens, so only Ollama will stop at %s.", " ".join(left_over))
