import json

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import glotta
from glotta.data.encoding import documents
from tests.support import tiny

TEXT = "O coração,  que não-sabe;\n\nАнна сказала: «да». " * 100


@pytest.fixture
def file_of(tmp_path):
    def write(text):
        (tmp_path / "text.txt").write_text(text, encoding="utf-8")
        return tmp_path / "text.txt"

    return write


@pytest.mark.parametrize("kind", ["bpe", "wordpiece"])
def test_a_text_read_in_pieces_has_the_figures_of_the_whole(cli, file_of, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(documents, "PIECE_CHARACTERS", 200)
    folder = glotta.train_tokenizer(file_of(TEXT), vocab_size=270, kind=kind, output=tmp_path / "tokenizer")
    tokens = len(AutoTokenizer.from_pretrained(folder).tokenize(TEXT))
    status, output, errors = cli("tokenizer", "stats", folder, file_of(TEXT), "--json")
    stats = json.loads(output)
    assert (status, errors) == (0, "")
    assert stats["tokens"] == tokens
    assert stats["tokens_per_word"] == tokens / len(TEXT.split())
    assert stats["bytes_per_token"] == len(TEXT.encode()) / tokens


def test_a_conversation_counts_as_its_messages_without_the_template(cli, base_model, tmp_path):
    chats, tokenizer = tiny.chats(5), AutoTokenizer.from_pretrained(base_model())
    tokens = sum(len(tokenizer.tokenize(message["content"])) for chat in chats for message in chat["messages"])
    _, output, _ = cli("tokenizer", "stats", base_model(), tiny.write_jsonl(tmp_path / "chats.jsonl", chats))
    assert ["Tokens", f"{tokens:,}"] in [line.split() for line in output.splitlines()]


def test_a_preference_pair_counts_as_its_prompt_and_both_answers(base_model, tmp_path):
    pairs = tiny.write_jsonl(tmp_path / "pairs.jsonl", [{"prompt": "a", "chosen": "b c", "rejected": "d e f g"}])
    assert glotta.tokenizer_stats(base_model(), pairs).words == 7


def test_an_adapter_without_a_tokenizer_is_measured_with_its_bases(base_model, file_of, tmp_path):
    (adapter := tmp_path / "adapter").mkdir()
    (adapter / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(base_model())}))
    assert glotta.tokenizer_stats(adapter, file_of(TEXT)) == glotta.tokenizer_stats(base_model(), file_of(TEXT))


def test_a_script_without_spaces_is_pointed_out(base_model, file_of, capsys):
    assert not glotta.tokenizer_stats(base_model(), file_of("滿紙荒唐言，一把辛酸淚。")).spaces_separate_words
    assert "Compare bytes per token" in capsys.readouterr().err


def test_unknown_tokens_are_counted(file_of, tmp_path, capsys):
    folder = glotta.train_tokenizer(file_of("ab ba"), vocab_size=11, kind="wordpiece", output=tmp_path / "tokenizer")
    assert glotta.tokenizer_stats(folder, file_of("ab x ba y")).unknown_tokens == 2
    assert "unknown token: 2." in capsys.readouterr().err


def test_bytes_that_the_vocabulary_lacks_are_counted(file_of, tmp_path, capsys):
    lacking = Tokenizer(models.BPE({"a": 0, "b": 1, "Ġ": 2}, []))
    lacking.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    PreTrainedTokenizerFast(tokenizer_object=lacking).save_pretrained(tmp_path / "tokenizer")
    stats = glotta.tokenizer_stats(tmp_path / "tokenizer", file_of("ab й ba"))
    assert (stats.tokens, stats.lost_bytes) == (6, 2)
    assert "Bytes lost" in capsys.readouterr().err


def test_a_folder_without_a_tokenizer_is_refused(cli, file_of, tmp_path):
    status, output, errors = cli("tokenizer", "stats", tmp_path, file_of(TEXT), "--json")
    assert (status, output) == (2, "")
    assert "Give a folder or hub id that has a tokenizer.json." in errors
