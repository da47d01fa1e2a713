import random

import numpy as np
import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import glotta
from glotta.data import tokenizing
from glotta.data.encoding import documents
from glotta.data.encoding.documents import DocumentEncoder
from glotta.data.store import Store
from glotta.records.types import Document, Place
from glotta.tokenizer.encoder import Encoder
from tests.support import tiny


def stream(preview):
    return [id_ for sample in preview.samples for id_ in sample.input_ids]


def expected_stream(tokenizer, records):
    return [id_ for record in records for id_ in [*tokenizer(record["text"])["input_ids"], tokenizer.eos_token_id]]


@pytest.mark.parametrize("max_length", range(13, 21))
def test_windows_hold_every_token_and_restart_at_each_document(recipe_for, base_model, max_length):
    records = tiny.documents(5, words=6) + tiny.documents(1, words=200) + tiny.documents(3, words=6, seed=1)
    preview = glotta.check(recipe_for(records, data={"max_length": max_length}), show=1000)
    tokenizer = AutoTokenizer.from_pretrained(base_model())
    assert stream(preview) == expected_stream(tokenizer, records)
    assert {len(sample.input_ids) for sample in preview.samples[:-2]} == {max_length}
    for sample in preview.samples:
        before = [tokenizer.eos_token_id, *sample.input_ids]
        starts = [previous == tokenizer.eos_token_id for previous in before]
        assert sample.labels == [-100 if start else id_ for id_, start in zip(sample.input_ids, starts, strict=False)]
        assert set(sample.labels) != {-100}
    assert preview.tokens == len(stream(preview))
    assert preview.target_tokens == sum(label != -100 for sample in preview.samples for label in sample.labels)


def sentencepiece_like():
    bpe = Tokenizer(models.BPE())
    bpe.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    bpe.pre_tokenizer = pre_tokenizers.Split("▁", "merged_with_next")
    bpe.train_from_iterator([d["text"] + "\n," for d in tiny.documents(20)], trainers.BpeTrainer(show_progress=False))
    bpe.pre_tokenizer = None
    return PreTrainedTokenizerFast(tokenizer_object=bpe)


@pytest.mark.parametrize("make_tokenizer", [tiny.tokenizer, sentencepiece_like])
@pytest.mark.parametrize("separators", [[" ", " ", "\n\n", ",  "], [""]], ids=["prose", "no-spaces"])
def test_a_document_in_pieces_has_the_ids_of_the_whole(monkeypatch, make_tokenizer, separators):
    monkeypatch.setattr(documents, "PIECE_CHARACTERS", 200)
    rng, tokenizer = random.Random(0), make_tokenizer()
    text = "".join(rng.choice(tiny.WORDS) + rng.choice(separators) for _ in range(3000))
    encoder = DocumentEncoder(Encoder(tokenizer), [7], [9])
    pieces = list(encoder.pieces(Document(Place("x"), [text[:777], text[777:5000], text[5000:]])))
    ids, ends, _ = encoder.encode(pieces)
    assert max(len(piece.text) for piece in pieces) <= 400
    assert ids.tolist() == [7, *tokenizer(text, add_special_tokens=False)["input_ids"], 9]
    assert ends.tolist() == [len(ids)]


def test_a_document_that_spells_eos_is_still_one_document(recipe_for):
    preview = glotta.check(recipe_for([{"text": "the cat <|endoftext|> the dog"}]))
    assert (stream(preview).count(0), preview.spelled_special_tokens) == (1, 1)


def test_a_file_edited_in_place_is_tokenized_again_and_an_unchanged_one_is_not(recipe_for, monkeypatch):
    first = stream(glotta.check(recipe_for([{"text": "the cat"}])))
    assert stream(glotta.check(recipe_for([{"text": "the dog"}]))) != first
    monkeypatch.setattr(Encoder, "encode_texts", None)
    assert stream(glotta.check(recipe_for([{"text": "the cat"}]))) == first


def test_an_interrupted_tokenization_keeps_its_finished_shards(recipe_for, base_model, monkeypatch):
    monkeypatch.setattr(tokenizing, "SHARD_TOKENS", 500)
    monkeypatch.setattr(tokenizing.TextWriter, "batch_size", 1000)
    records = tiny.documents(100)
    recipe, original, appended = recipe_for(records), Store.append, []

    def append(self, **columns):
        original(self, **columns)
        appended.append(len(columns["tokens"]))
        if len(appended) == 14:
            raise KeyboardInterrupt

    monkeypatch.setattr(Store, "append", append)
    with pytest.raises(KeyboardInterrupt):
        glotta.check(recipe)
    preview = glotta.check(recipe, show=1000)
    assert stream(preview) == expected_stream(AutoTokenizer.from_pretrained(base_model()), records)
    assert sum(appended) - preview.tokens < 800  # only the unfinished shard was done twice


@pytest.mark.parametrize(("size", "dtype"), [(65_536, np.uint16), (65_537, np.uint32)])
def test_ids_are_stored_in_the_smallest_type_that_holds_them(size, dtype):
    words = Tokenizer(models.WordLevel({str(n): n for n in range(size)}, unk_token="0"))
    ids, _ = Encoder(PreTrainedTokenizerFast(tokenizer_object=words)).encode_texts([str(size - 1)])
    assert (ids.dtype, ids.tolist()) == (dtype, [size - 1])
