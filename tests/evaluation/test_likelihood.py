import json
import math

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import glotta
from glotta.evaluation.tasks.windows import WINDOW_BYTES, windows_of
from glotta.inference.language_model import LanguageModel
from tests.support import tiny
from tests.support.tiny import chat


@torch.no_grad()
def plain_nats(folder, ids, is_target=None):
    logits = AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([ids])).logits[0, :-1]
    losses = torch.nn.functional.cross_entropy(logits, torch.tensor(ids[1:]), reduction="none")
    return float(losses[torch.tensor(is_target[1:])].sum() if is_target else losses.sum())


@pytest.mark.parametrize(("architecture", "bos"), [("llama", None), ("llama", "<s>"), ("bloom", None)])
def test_every_token_of_a_document_is_scored_after_one_bos_or_else_eos(tmp_path, cli, architecture, bos):
    tokens, documents = tiny.tokenizer(bos=bos), tiny.documents(4)
    folder = tiny.save_model(tmp_path / "model", architecture, tokens)
    status, output, _ = cli("eval", folder, "--data", tiny.write_jsonl(tmp_path / "d.jsonl", documents), "--json")
    ids = [tokens.encode((bos or "<|endoftext|>") + each["text"], add_special_tokens=False) for each in documents]
    nats, size = sum(plain_nats(folder, each) for each in ids), sum(len(each["text"].encode()) for each in documents)
    found = json.loads(output)
    assert status == 0
    assert found["loss"] == pytest.approx(nats / sum(len(each) - 1 for each in ids), rel=1e-5)
    assert found["perplexity"] == pytest.approx(math.exp(found["loss"]))
    assert found["bits_per_byte"] == pytest.approx(nats / math.log(2) / size, rel=1e-5)


def test_windows_are_full_and_cut_between_characters():
    text = "aя漢🙂" * 1000
    windows = list(windows_of(text))
    assert "".join(windows) == text
    assert all(WINDOW_BYTES - 4 < len(window.encode()) <= WINDOW_BYTES for window in windows[:-1])


def test_a_window_beyond_the_context_is_scored_whole_and_said(tmp_path, capsys):
    folder, text = tiny.save_model(tmp_path / "model", "gpt2", n_positions=16), "漢字" * 400
    result = glotta.evaluate(folder, tiny.write_jsonl(tmp_path / "d.jsonl", [{"text": text}]))
    assert (result.tokens, result.bytes, result.truncated) == (2400, 2400, 2)
    assert "windows longer than the context of 16 tokens" in capsys.readouterr().err


def test_bytes_that_the_tokenizer_drops_are_reported(tmp_path, capsys):
    folder = tiny.save_model(tmp_path / "model")
    definition = json.loads((folder / "tokenizer.json").read_text())
    definition["model"]["vocab"]["ZZ"] = definition["model"]["vocab"].pop("Z")
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    assert glotta.evaluate(folder, tiny.write_jsonl(tmp_path / "d.jsonl", [{"text": "a Z cat Z"}])).lost_bytes == 2
    assert "no token for" in capsys.readouterr().err


def test_chat_loss_is_that_of_the_ids_and_masks_that_training_uses(recipe_for, tmp_path):
    base = tiny.save_model(tmp_path / "base", tokens=tiny.tokenizer("{{ bos_token }}" + tiny.CHATML, bos="<s>"))
    call = {"role": "assistant", "tool_calls": [{"type": "function", "function": {"name": "f", "arguments": {"a": 1}}}]}
    with_tool = {"messages": [{"role": "user", "content": "cat"}, call, {"role": "tool", "content": "dog"}, call]}
    records = [*tiny.chats(3), chat("the <|im_end|> cat", "a <s> dog"), with_tool, chat("cat", "漢" * 200)]
    samples = glotta.check(recipe_for(records, base, data={"max_length": 512}), show=9).samples
    masks = [[label != -100 for label in sample.labels] for sample in samples]
    nats = sum(plain_nats(base, sample.input_ids, mask) for sample, mask in zip(samples, masks, strict=True))
    result = glotta.evaluate(base, data=tmp_path / "data.jsonl")
    assert (result.examples, result.dropped, result.tokens) == (5, 1, sum(map(sum, masks)))
    assert result.loss == pytest.approx(nats / result.tokens, rel=1e-5)


def test_a_run_and_its_untuned_base_stand_side_by_side(recipe_for, tmp_path, cli, monkeypatch):
    base = tiny.save_model(tmp_path / "base", tokens=tiny.tokenizer(template=None, specials=()))
    held_out = tiny.write_jsonl(tmp_path / "held.jsonl", tiny.chats(4, seed=1))
    run = glotta.train(recipe_for(base=base, lora={}, data={"validation": "held.jsonl"}, train={"learning_rate": 1e-2}))
    monkeypatch.chdir(tmp_path)
    _, output, error = cli("eval", "base", "run", "--data", held_out, "--json")
    before, after = json.loads(output)
    assert "base is not tuned to chat" in error
    assert after["loss"] == pytest.approx(run.val_loss, rel=1e-5)
    assert before["loss"] == pytest.approx(tiny.curve(run, "val_loss")[0], rel=1e-2)
    header, losses, *_ = (line.split() for line in cli("eval", "base", "run", "--data", held_out)[1].splitlines())
    assert (header, [losses[n] for n in (0, 1, 5)]) == (
        ["base", "run"],
        ["Loss", f"{before['loss']:.4f}", f"{after['loss']:.4f}"],
    )


def test_bad_records_can_be_skipped_and_a_limit_takes_the_first_good_ones(base_model, tmp_path):
    data = tiny.write_jsonl(tmp_path / "d.jsonl", [{"text": "a cat"}, {"text": None}, {"text": "dog"}, {"text": "a"}])
    result = glotta.evaluate(base_model(), data, skip_bad_records=True, limit=2)
    tokenizer = AutoTokenizer.from_pretrained(base_model())
    assert (result.dropped, result.tokens) == (1, len(tokenizer.encode("a cat") + tokenizer.encode("dog")))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Give --data FILE"),
        ("--data absent.jsonl", "absent.jsonl: no such file"),
        ("--data empty.jsonl", "empty.jsonl holds no usable records"),
        ("--data mixed.jsonl", "mixed.jsonl, line 2: a conversation in a source of documents"),
        ("--data words.jsonl", "--task last-word"),
        ("--data words.jsonl --task last-word", 'words.jsonl, line 2: "last_word" is missing'),
        ("--data text.jsonl --limit 0", "--limit is 0"),
        (". --data text.jsonl", ". is not a model"),
        ("orphan --data text.jsonl", "an adapter whose base cannot be opened"),
        ("--harness mine --include-path absent", "absent is not a folder"),
    ],
)
def test_a_mistake_gives_status_2_before_any_weights_load(base_model, cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(LanguageModel, "load", None)
    tiny.write_jsonl(tmp_path / "empty.jsonl", [])
    tiny.write_jsonl(tmp_path / "text.jsonl", [{"text": "a"}])
    tiny.write_jsonl(tmp_path / "mixed.jsonl", [{"text": "a"}, chat("a", "b")])
    tiny.write_jsonl(tmp_path / "words.jsonl", [{"sentence": "a", "last_word": "b"}, {"sentence": "a"}])
    tiny.write_jsonl(tmp_path / "orphan" / "adapter_config.json", [{"base_model_name_or_path": "./gone"}])
    status, output, error = cli("eval", base_model(), *arguments.split())
    assert (status, output) == (2, "")
    assert message in error
