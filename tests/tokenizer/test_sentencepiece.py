"""Models whose only tokenizer is a SentencePiece file."""

import io
import json

import pytest
import sentencepiece
from transformers import AutoTokenizer

import glotta
from glotta.tokenizer import Encoder, load_tokenizer
from tests.support import tiny
from tests.support.jobs import everything_in, plan_of

TEXTS = [" the cat  sleeps ", "вода\tдом\n\nﬁ ２ 🙂", "a<sep>dog <sep> runs", "the <s> <0x41>", tiny.foreign_text(200)]
LLAMA = {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity"}
KINDS = {
    "llama": LLAMA | {"remove_extra_whitespaces": False},
    "tidy-spaces": LLAMA,
    "no-prefix": LLAMA | {"add_dummy_prefix": False},
    "symbols": LLAMA | {"user_defined_symbols": ["<sep>"]},
    "unigram-nfkc": {"model_type": "unigram", "byte_fallback": True},
    "no-bytes": {"model_type": "bpe"},
}


def save_model(folder, kind, architecture="llama"):
    """Returns sentencepiece's own tokenizer."""
    tiny.save_model(folder, architecture, vocab_size=400, bos_token_id=1, eos_token_id=2)
    for name in ("tokenizer.json", "chat_template.jinja"):
        (folder / name).unlink()
    lines = [record["text"] for record in tiny.documents(30)] + [tiny.foreign_text(300), "< > 0 x 4 1 " * 9]
    file = io.BytesIO()
    options = {"vocab_size": 400, "hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1} | KINDS[kind]
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(lines), model_writer=file, **options)
    (folder / "tokenizer.model").write_bytes(file.getvalue())
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "LlamaTokenizer"}))
    return sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())


@pytest.mark.parametrize(("kind", "has_settings"), [*((kind, True) for kind in KINDS), ("llama", False)])
def test_ids_equal_those_of_sentencepiece(tmp_path, capsys, kind, has_settings):
    expected = save_model(tmp_path, kind).encode(TEXTS)
    if not has_settings:
        (tmp_path / "tokenizer_config.json").unlink()
    assert list(map(Encoder(load_tokenizer(str(tmp_path))).encode_text, TEXTS)) == expected
    assert "other ids" not in capsys.readouterr().err


def test_such_a_model_trains_on_those_ids_and_its_result_reopens_with_them(recipe_for, tmp_path):
    own = save_model(base := tmp_path / "base", "llama")
    recipe = recipe_for([{"text": TEXTS[1]}], base, lora={"rank": 2}, train={"steps": 1})
    assert everything_in(plan_of(recipe).inputs.corpus.train) == [(*own.encode(TEXTS[1]), own.eos_id())]
    run = glotta.train(recipe_for(base=base, lora={"rank": 2}, train={"steps": 1}))
    assert AutoTokenizer.from_pretrained(run.model)(TEXTS[:3]).input_ids == own.encode(TEXTS[:3])
    glotta.export(run, format="gguf", output=tmp_path / "out")  # which compares the ids with llama.cpp's
