import random
from collections import Counter
from itertools import pairwise

import pytest
import torch
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import glotta
from glotta.exporting.gguf import llama_cpp
from glotta.records.types import Document
from glotta.tokenizer.learning.extension import learn_extension
from glotta.tokenizer.learning.text_sample import draw_sample
from glotta.tokenizer.pipeline import pipeline_of
from glotta.tokenizer.spelling import Spelling
from tests.support import tiny
from tests.support.plain import plain_model

HINDI = "कि ता बें रो मी लू ने गा"
KINDS = {"byte-level": tiny.tokenizer, "sentencepiece": tiny.sentencepiece}


def extend(folder, text=None, count=60, architecture="llama", tokens=None, **options):
    base = tiny.save_model(folder / "base", architecture, tokens)
    (folder / "text.txt").write_text(text or tiny.foreign_text(), encoding="utf-8")
    result = glotta.extend_tokenizer(base, folder / "text.txt", new_tokens=count, output=folder / "out", **options)
    return AutoTokenizer.from_pretrained(base), AutoTokenizer.from_pretrained(result)


def ids(tokenizer, text):
    return tokenizer(text, add_special_tokens=False).input_ids


@pytest.mark.parametrize("kind", KINDS)
def test_old_ids_hold_new_tokens_occur_and_text_round_trips(tmp_path, kind):
    old, new = extend(tmp_path, tokens=KINDS[kind]())
    assert old.get_vocab().items() < new.get_vocab().items()
    assert sorted(new.get_vocab().values()) == list(range(len(old) + 60))
    assert new.get_added_vocab() == old.get_added_vocab()
    for token in new.get_vocab().keys() - old.get_vocab().keys():
        assert [piece.value for piece in new.backend_tokenizer.model.tokenize(token)] == [token]

    unseen, english = tiny.foreign_text(300, seed=1), "the small dog sleeps, and then 1234 rivers run.\n"
    assert len(ids(new, unseen)) < 0.5 * len(ids(old, unseen))
    assert ids(new, english) == ids(old, english)
    rng = random.Random(0)
    for text in [unseen, *("к" + "".join(rng.choices("каро миa.\n满🙂́", k=30)) for _ in range(50))]:
        assert new.decode(ids(new, text)) == text


def test_each_merge_is_the_commonest_pair_as_in_plain_bpe(tmp_path):
    old, new = extend(tmp_path, count=25, calibrate=False)
    words = [
        [token.value for token in old.backend_tokenizer.model.tokenize(word)]
        for word, _ in old.backend_tokenizer.pre_tokenizer.pre_tokenize_str(tiny.foreign_text())
    ]
    for token in new.convert_ids_to_tokens(list(range(len(old), len(new)))):
        pairs = Counter(pair for word in words for pair in pairwise(word))
        left, right = max((pair for pair in pairs if "".join(pair) == token), key=pairs.get)
        assert pairs[left, right] == max(pairs.values())
        words = [f" {'  '.join(word)} ".replace(f" {left}  {right} ", f" {token} ").split() for word in words]


@pytest.mark.parametrize("architecture", ["llama", "qwen2"], ids=["untied", "tied"])
def test_old_rows_stay_and_a_new_row_lies_among_its_pieces(tmp_path, architecture):
    old, new = extend(tmp_path, architecture=architecture, calibrate=False)
    before, after = plain_model(tmp_path / "base"), plain_model(tmp_path / "out")
    assert (after.lm_head.weight is after.model.embed_tokens.weight) == (architecture == "qwen2")
    for table in ("get_input_embeddings", "get_output_embeddings"):
        old_rows, rows = (getattr(model, table)().weight.detach() for model in (before, after))
        assert torch.equal(rows[: len(old)], old_rows)
        for id_ in range(len(old), len(new)):
            pieces = {piece.id for piece in old.backend_tokenizer.model.tokenize(new.convert_ids_to_tokens(id_))}
            shares = torch.linalg.lstsq(old_rows[sorted(pieces)].T, rows[id_]).solution
            assert shares.min() > 0
            assert shares.sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("architecture", ["llama", "granite"], ids=["plain", "scaled-logits"])
def test_a_calibrated_model_writes_each_new_token_as_often_as_the_text_has_it(tmp_path, architecture):
    base = tiny.save_model(tmp_path / "base", architecture)
    model = plain_model(base)
    model.model.embed_tokens.weight.data[:, 0] += 20  # as in a trained model, all hidden states have a part in common
    model.save_pretrained(base)
    text = tiny.write_jsonl(tmp_path / "text.jsonl", [{"text": tiny.foreign_text(60, seed)} for seed in range(30)])
    result = glotta.extend_tokenizer(base, text, new_tokens=40, output=tmp_path / "out")

    tokenizer, model = AutoTokenizer.from_pretrained(result), plain_model(result)
    documents = [torch.tensor(ids(tokenizer, tiny.foreign_text(60, seed))) for seed in range(30)]
    written = torch.cat([model(each[None]).logits[0].softmax(1) for each in documents]).mean(0)[-40:]
    counts = torch.cat(documents).bincount(minlength=len(tokenizer))
    torch.testing.assert_close(written, (counts / counts.sum())[-40:], rtol=0.1, atol=3e-4)


def test_a_rule_that_cuts_words_at_vowel_signs_is_replaced(tmp_path, capsys):
    text = tiny.foreign_text(syllables=HINDI)
    old, new = extend(tmp_path, text, count=300)
    said = capsys.readouterr().err
    assert "cuts words at their vowel signs" in said
    assert "Bits per byte on English" in said
    assert len(old.backend_tokenizer.pre_tokenizer.pre_tokenize_str(text)) > 3 * len(text.split())
    assert len(ids(new, text)) < 1.3 * len(text.split())
    assert new.decode(ids(new, text)) == text


def test_beside_qwen2_the_rule_cannot_change_and_a_warning_says_so(tmp_path, capsys):
    extend(tmp_path, tiny.foreign_text(syllables=HINDI), count=10, architecture="qwen2")
    assert "allows no other rule" in capsys.readouterr().err


@tiny.needs_llama_cpp
@pytest.mark.parametrize(
    ("kind", "syllables"), [("byte-level", {}), ("sentencepiece", {}), ("byte-level", {"syllables": HINDI})]
)
def test_llama_cpp_gives_the_same_ids(tmp_path, kind, syllables):
    _, new = extend(tmp_path, tiny.foreign_text(**syllables), count=150, tokens=KINDS[kind]())
    gguf = glotta.export(tmp_path / "out", format="gguf", output=tmp_path / "gguf").gguf
    text = tiny.foreign_text(100, seed=2, **syllables) + " the dog, 12"
    assert llama_cpp.last_logits(gguf, text)[0] == new(text).input_ids


def test_nothing_is_built_on_a_base_token_that_its_merges_cannot_reach():
    tokenizer, sample = tiny.tokenizer(), draw_sample([Document(None, [tiny.foreign_text()])])
    base = pipeline_of(tokenizer)
    orphan = learn_extension(base, Spelling(tokenizer), sample, 100).tokens[0].text
    base["model"]["vocab"][orphan], base["model"]["ignore_merges"] = len(tokenizer), True
    extension = learn_extension(base, Spelling(tokenizer), sample, 100)
    for count in range(1, 100, 7):
        chosen = extension.first(count)
        (model := chosen.tokenizer().model).ignore_merges = False
        assert [len(model.tokenize(token.text)) for token in chosen.tokens] == [1] * count


def test_a_small_corpus_gives_fewer_tokens_and_says_so(tmp_path, capsys):
    old, new = extend(tmp_path, "каро каро каро", count=500)
    assert 0 < len(new) - len(old) < 10
    assert f"too small for 500 new tokens, so it gives {len(new) - len(old)}." in capsys.readouterr().err


def test_an_extended_model_extends_again(tmp_path):
    _, first = extend(tmp_path, count=20)
    again = glotta.extend_tokenizer(tmp_path / "out", tmp_path / "text.txt", new_tokens=20, output=tmp_path / "again")
    second = AutoTokenizer.from_pretrained(again)
    assert first.get_vocab().items() < second.get_vocab().items()
    assert second.init_kwargs["new_token_ranges"] == [[len(first) - 20, len(first) + 20]]


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (models.WordPiece({"[UNK]": 0, "a": 1, "b": 2, "c": 3}, unk_token="[UNK]"), "WordPiece"),
        (models.Unigram([("a", -1.0), ("b", -1.0), ("c", -2.0)]), "Unigram"),
        (models.BPE({"a": 0, "b": 1, "ab": 2}, [("a", "b")]), "BPE of characters"),
    ],
)
def test_other_tokenizers_are_refused_by_name(tmp_path, cli, model, name):
    tokens = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(model), eos_token="</s>")
    base, text = tiny.save_model(tmp_path / "base", tokens=tokens), tmp_path / "text.txt"
    text.write_text("ab ab")
    status, _, said = cli("tokenizer", "extend", base, text, "--new-tokens", 5, "--output", tmp_path / "out")
    assert status == 2
    assert f"its tokenizer is a {name}" in said
    assert not (tmp_path / "out").exists()
