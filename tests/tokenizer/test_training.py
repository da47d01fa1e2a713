import json
import random
import unicodedata

import pytest
from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer, pipeline
from transformers.models.qwen3_5.tokenization_qwen3_5 import PRETOKENIZE_REGEX

import glotta
from glotta.records.types import Document, Place
from glotta.tokenizer.learning import bpe, text_sample
from tests.support import tiny

DECOMPOSED = unicodedata.normalize("NFD", "Việt")
WORDS = ["हिन्दी", "किताबें", "தமிழ்", "Андрей", "người", "đường", "čaša", "Coração", DECOMPOSED]
TEXT = "".join(f"{word} " for word in WORDS) * 20
KINDS = ["bpe", "wordpiece"]


@pytest.fixture
def learn(tmp_path):
    def run(text=TEXT, vocab_size=1000, kind="bpe", name="tokenizer"):
        (tmp_path / "text.txt").write_text(text, encoding="utf-8")
        folder = glotta.train_tokenizer(tmp_path / "text.txt", vocab_size=vocab_size, kind=kind, output=tmp_path / name)
        return AutoTokenizer.from_pretrained(folder)

    return run


def ids_of(tokenizer, text):
    return tokenizer(text, add_special_tokens=False)["input_ids"]


def babble(letters, words, length=6):
    rng = random.Random(0)
    return " ".join("".join(rng.choices(letters, k=length)) for _ in range(words))


@pytest.mark.parametrize("kind", KINDS)
def test_words_stay_whole_with_their_case_and_accents_in_every_script(learn, kind):
    tokenizer = learn(kind=kind)
    for word in WORDS:
        assert [tokenizer.decode(id_).strip() for id_ in ids_of(tokenizer, f" {word}")] == [word]


def test_any_text_round_trips_through_a_bpe_and_gets_no_bos(learn):
    tokenizer = learn()
    text = f"  {DECOMPOSED} Việt , it 's\r\n\t🙂 紅樓夢 " + "".join(map(chr, range(0x800)))
    assert tokenizer.decode(tokenizer(text)["input_ids"]) == text


def test_a_bpe_splits_by_the_rule_of_qwen_3_5_alone(learn):
    saved = json.loads(learn().backend_tokenizer.to_str())
    split, as_bytes = saved["pre_tokenizer"]["pretokenizers"]
    assert (saved["normalizer"], split["pattern"], as_bytes["use_regex"]) == (None, {"Regex": PRETOKENIZE_REGEX}, False)


def test_a_bpe_is_ready_to_chat(learn):
    tokenizer = learn()
    ids = tokenizer.apply_chat_template([{"role": "user", "content": "Oi"}], add_generation_prompt=True)["input_ids"]
    assert tokenizer.decode(ids) == "<|im_start|>user\nOi<|im_end|>\n<|im_start|>assistant\n"
    assert tokenizer.decode(ids, skip_special_tokens=True) == "user\nOi\nassistant\n"
    assert (tokenizer.eos_token, tokenizer.pad_token, tokenizer.bos_token) == ("<|endoftext|>", "<|pad|>", None)


@pytest.mark.parametrize(("kind", "architecture"), [("bpe", "llama"), ("bpe", "gpt_neo"), ("wordpiece", "bert")])
def test_the_ids_are_the_same_beside_a_models_config(learn, tmp_path, kind, architecture):
    text = TEXT + "紅樓夢, 2024! " + "ก" * 300
    before = learn(text, kind=kind)(text)["input_ids"]
    AutoConfig.for_model(architecture).save_pretrained(tmp_path / "tokenizer")
    assert AutoTokenizer.from_pretrained(tmp_path / "tokenizer")(text)["input_ids"] == before


def test_a_wordpiece_frames_its_text_and_fills_a_mask(learn):
    tokenizer = learn(kind="wordpiece")
    pair = tokenizer("čaša", "đường")
    assert tokenizer.convert_ids_to_tokens(pair["input_ids"]) == ["[CLS]", "čaša", "[SEP]", "đường", "[SEP]"]
    assert pair["token_type_ids"] == [0, 0, 0, 1, 1]
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    model = AutoModelForMaskedLM.from_config(AutoConfig.for_model("bert", vocab_size=len(tokenizer), **shape))
    (best,) = pipeline("fill-mask", model=model, tokenizer=tokenizer)("čaša [MASK] người", targets=["đường"])
    assert best["sequence"] == "čaša đường người"


def test_a_wordpiece_knows_every_character_even_those_outside_its_sample(learn, monkeypatch):
    monkeypatch.setattr(text_sample, "TEXT_BUDGET", 5000)
    rare = [chr(code) for code in [*range(0x4E00, 0x4E14), *range(0x531, 0x545)]]
    text = " ".join(f"{babble('abc', 300)} a{each} {each}a" for each in rare) + " می\u200cروم " + babble("กขค", 1, 500)
    tokenizer = learn(text, kind="wordpiece")
    assert "".join(token.removeprefix("##") for token in tokenizer.tokenize(text)) == "".join(text.split())


def test_a_wordpiece_without_room_leaves_out_the_rarest_characters_and_says_so(learn, capsys):
    tokenizer = learn("紅樓夢" * 100 + "石頭", vocab_size=8, kind="wordpiece")
    assert tokenizer.tokenize("紅樓夢石") == ["紅", "樓", "夢", "[UNK]"]
    assert "no room for 2 characters, 0.66% of the text" in capsys.readouterr().err


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_text_gives_the_same_tokenizer_of_the_size_asked_for(learn, kind):
    first, second = (learn(babble("abcdefghij", 500), 400, kind, name) for name in "ab")
    assert first.backend_tokenizer.to_str() == second.backend_tokenizer.to_str()
    assert sorted(first.get_vocab().values()) == list(range(400))


@pytest.mark.parametrize("kind", KINDS)
def test_a_small_corpus_gives_a_smaller_vocabulary_and_says_so(learn, capsys, kind):
    tokenizer = learn(vocab_size=10**12, kind=kind)
    assert f"so the vocabulary has {len(tokenizer)}." in capsys.readouterr().err


def test_a_line_without_spaces_is_learned_in_short_words(learn):
    tokenizer = learn("a" * 100_000)
    assert max(map(len, tokenizer.get_vocab())) == bpe.LONGEST_WORD


@pytest.mark.parametrize("budget", ["TEXT_BUDGET", "DISTINCT_WORDS_BUDGET"])
def test_a_corpus_over_the_budget_is_sampled_evenly_and_says_so(monkeypatch, capsys, budget):
    monkeypatch.setattr(text_sample, "PASSAGE_CHARACTERS", 100)
    monkeypatch.setattr(text_sample, budget, 60_000)
    thirds = ["abcd", "efgh", "ijkl"]
    sample = text_sample.draw_sample([Document(Place("x"), [babble(letters, 1, 200_000) for letters in thirds])])
    text = "".join(sample.texts())
    assert 20_000 < len(text) <= 60_000
    assert [sum(map(text.count, letters)) / len(text) for letters in thirds] == pytest.approx([1 / 3] * 3, abs=0.08)
    assert "drawn evenly from all 0.6 MB" in capsys.readouterr().err


def test_passages_lose_nothing_and_cut_no_word(monkeypatch):
    monkeypatch.setattr(text_sample, "PASSAGE_CHARACTERS", 30)
    parts = list(text_sample.passages(Document(Place("x"), [TEXT[:101], TEXT[101:]])))
    assert "".join(parts) == TEXT
    assert [word for part in parts for word in part.split()] == TEXT.split()


def test_conversations_and_documents_teach_together_and_bad_records_can_be_skipped(cli, tmp_path):
    chat = {"messages": [{"role": "user", "content": "pergunta"}, {"role": "assistant", "content": "resposta"}]}
    files = [tiny.write_jsonl(tmp_path / "a.jsonl", [chat, {"messages": 7}]), tmp_path / "*.txt"]
    (tmp_path / "b.txt").write_text("documento")
    command = ["tokenizer", "train", *files, "--vocab-size", 300, "--output", tmp_path / "out"]
    status, _, errors = cli(*command)
    assert (status, "a.jsonl, line 2" in errors, "--skip-bad-records" in errors) == (2, True, True)
    status, _, errors = cli(*command, "--skip-bad-records")
    assert (status, "1 bad record skipped" in errors) == (0, True)
    vocabulary = AutoTokenizer.from_pretrained(tmp_path / "out").get_vocab()
    assert {"pergunta", "resposta", "documento", "assistant"} - set(vocabulary) == {"assistant"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("text.txt --vocab-size 259 --output out", "at least 260"),
        ("text.txt --vocab-size 20 --output out --kind wordpiece", "The alphabet alone takes"),
        ("text.txt --vocab-size 300 --output .", "not an empty folder"),
        ("text.txt --vocab-size 300 --output text.txt/out", "cannot be written"),
        ("text.txt txet.txt --vocab-size 300 --output out", 'Did you mean "text.txt"?'),
        ("text.txt binary.txt --vocab-size 300 --output out", "binary.txt"),
        ("text.txt empty.jsonl --vocab-size 300 --output out", "empty.jsonl holds no usable text"),
    ],
)
def test_a_mistake_is_explained_and_leaves_nothing_behind(cli, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    files = {"text.txt": TEXT.encode(), "binary.txt": bytes(range(256)), "empty.jsonl": b""}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    status, _, errors = cli("tokenizer", "train", *arguments.split())
    assert status == 2
    assert cause in errors
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files
