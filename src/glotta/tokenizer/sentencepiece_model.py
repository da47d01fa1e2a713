"""A tokenizer that comes as a SentencePiece model alone, made to give sentencepiece's own ids.

transformers takes only the pieces from such a file. Its class for the model then cuts text in a fixed way, whatever
the file says about normalizing, spaces, or even whether it is a BPE.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from glotta.console import say_once, warn_once
from glotta.errors import UserError
from glotta.storage import read_json
from glotta.tokenizer.pipeline import SPACE, any_of, pipeline_of

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_UNIGRAM = 1
_BPE = 2
_NORMAL = 1
_USER_DEFINED = 4
_NEVER_CHOSEN = -1e4  # a score, for control pieces that text must not spell
_PROBES = (
    "The river's 1234 stones weren't green.",
    "Two  spaces,\ta tab,\n\nlines, and a space at the end ",
    "Não há coração. Всё смешалось. Tiếng Việt rất đẹp. 满纸荒唐言，ﬁ ２ e\u0301 🙂",
)


def as_sentencepiece(tokenizer: PreTrainedTokenizerBase, name: str) -> PreTrainedTokenizerBase:
    """`tokenizer`, or if transformers has made it from a SentencePiece model and got other ids, one that does not."""
    file = Path(getattr(tokenizer, "vocab_file", None) or tokenizer.init_kwargs.get("vocab_file") or "none")
    if file.suffix != ".model" or not file.is_file() or file.with_name("tokenizer.json").exists():
        return tokenizer
    from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2

    try:
        processor = SentencePieceProcessor(model_proto=file.read_bytes())
    except RuntimeError:  # tiktoken's files have the same name
        return tokenizer
    proto = sentencepiece_model_pb2.ModelProto.FromString(file.read_bytes())  # type: ignore[attr-defined]
    settings = read_json(path) if (path := file.with_name("tokenizer_config.json")).exists() else {}
    vocabulary = tokenizer.get_vocab()
    is_renumbered = any(vocabulary.get(piece.piece, id_) != id_ for id_, piece in enumerate(proto.pieces))
    if is_renumbered or settings.get("add_prefix_space") is False or settings.get("do_lower_case"):
        return tokenizer  # the model was trained through its class, which departs from sentencepiece on purpose
    declared = json.dumps([settings, tokenizer.chat_template], ensure_ascii=False)
    symbols = [
        p.piece
        for p in proto.pieces
        if p.type == _USER_DEFINED and json.dumps(p.piece, ensure_ascii=False)[1:-1] not in declared
    ]
    # Without `legacy`, a space goes before the text alone, and then not before one that is already there.
    is_legacy = settings.get("legacy") is not False
    probes = [
        *_PROBES,
        *(f"a{symbol}b {symbol} c" for symbol in symbols[:3]),
        *([" A space first"] if is_legacy else []),
    ]
    expected = processor.encode(probes)
    if tokenizer(probes, add_special_tokens=False).input_ids == expected:
        return tokenizer
    if proto.trainer_spec.model_type not in (_UNIGRAM, _BPE):
        raise UserError(f"{name}: {file.name} is neither a BPE nor a unigram model.", "Add a tokenizer.json.")
    rebuilt = _with_backend(tokenizer, _backend(proto, symbols, is_legacy=is_legacy), symbols)
    if rebuilt(probes, add_special_tokens=False).input_ids == expected:
        say_once(f"{name}: text is cut as its {file.name} says, which {type(tokenizer).__name__} does not quite do.")
    else:
        warn_once(f"{name}: some text gets other ids than sentencepiece gives it. Add a tokenizer.json that is right.")
    return rebuilt


def _backend(proto: Any, symbols: list[str], *, is_legacy: bool) -> Tokenizer:
    """The model's steps in the tokenizers library. `symbols` are pieces that are never split, nor joined to others."""
    spec, backend = proto.normalizer_spec, Tokenizer(_model(proto, has_symbols=bool(symbols)))
    steps: list[Any] = [normalizers.Precompiled(spec.precompiled_charsmap)] if spec.precompiled_charsmap else []
    if spec.remove_extra_whitespaces:
        steps += [normalizers.Replace(Regex(r"\A +| +\z"), ""), normalizers.Replace(Regex(" {2,}"), " ")]
    splits: list[Any] = []
    if spec.add_dummy_prefix and is_legacy:
        steps.append(normalizers.Prepend(SPACE))
    elif spec.add_dummy_prefix:
        splits.append(pre_tokenizers.Metaspace(SPACE, prepend_scheme="first", split=False))
    if symbols:
        splits.append(pre_tokenizers.Split(Regex(any_of(symbols).pattern), "isolated"))
    backend.normalizer = normalizers.Sequence([*steps, normalizers.Replace(" ", SPACE)])
    if splits:
        backend.pre_tokenizer = pre_tokenizers.Sequence(splits)
    strip = [decoders.Strip(" ", left=1)] if spec.add_dummy_prefix else []
    backend.decoder = decoders.Sequence(
        [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse(), *strip]
    )
    return backend


def _model(proto: Any, *, has_symbols: bool) -> models.Model:
    trainer, pieces = proto.trainer_spec, proto.pieces
    if trainer.model_type == _UNIGRAM:
        scored = [(p.piece, p.score if p.type in (_NORMAL, _USER_DEFINED) else _NEVER_CHOSEN) for p in pieces]
        return models.Unigram(scored, trainer.unk_id, trainer.byte_fallback)
    scores = {piece.piece: piece.score for piece in pieces if piece.type == _NORMAL}
    by_score = sorted(scores, key=lambda token: -scores[token])
    halves = ((token[:cut], token[cut:]) for token in by_score for cut in range(1, len(token)))
    return models.BPE(
        {piece.piece: id_ for id_, piece in enumerate(pieces)},
        [(left, right) for left, right in halves if left in scores and right in scores],
        unk_token=trainer.unk_piece,
        fuse_unk=True,
        byte_fallback=trainer.byte_fallback,
        ignore_merges=has_symbols,  # no merge leads to a symbol
    )


def _with_backend(
    tokenizer: PreTrainedTokenizerBase, backend: Tokenizer, symbols: list[str]
) -> PreTrainedTokenizerBase:
    """A tokenizer of the generic class, which keeps its steps when it is saved, with `tokenizer`'s added tokens."""
    from transformers import PreTrainedTokenizerFast

    own, pipeline = pipeline_of(tokenizer), json.loads(backend.to_str())
    added = [token | {"normalized": False} for token in own["added_tokens"] if token["content"] not in symbols]
    pipeline |= {"added_tokens": added, "post_processor": own["post_processor"]}
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(pipeline)),
        chat_template=tokenizer.chat_template,
        model_max_length=tokenizer.model_max_length,
        padding_side=tokenizer.padding_side,
        **tokenizer.special_tokens_map,
    )
