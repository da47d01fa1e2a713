"""Every path gives the loss and the gradients of the plain model."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoTokenizer, get_cosine_schedule_with_warmup

import glotta
from glotta.data.example import Segment
from tests.support import tiny
from tests.support.jobs import assert_same_gradients, first_step_loss, ready
from tests.support.plain import chatml_example, mean_loss, plain_model

LAYOUTS = {
    "llama": "packed",
    "qwen2": "packed",
    "gpt2": "packed",
    "gpt_neo": "padded",
    "bloom": "padded",
    "gemma2": "packed",
    "granite": "packed",
    "mixtral": "packed",
    "lfm2": "packed",
}


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("lora", [False, True], ids=["all-weights", "lora"])
@pytest.mark.parametrize(("architecture", "layout"), LAYOUTS.items())
def test_loss_and_gradients_equal_each_example_alone(recipe_for, base_model, architecture, layout, lora):
    base, records = base_model(architecture), tiny.chats(6)
    targets = ["q_proj", "v_proj"] if architecture == "mixtral" else "all-linear"
    adapter = {"rank": 4, "alpha": 6, "targets": targets} if lora else None
    plan, ours = ready(recipe_for(records, base, lora=adapter, train={"batch_size": 6}))
    path = ours.scorer.path
    assert (path.layout, path.head) == (layout, "chunked")
    assert path.fused_lora == (lora and architecture != "gpt2")  # GPT-2 has Conv1D in place of Linear

    plain = plain_model(base)
    if lora:
        plain = get_peft_model(plain, LoraConfig(r=4, lora_alpha=6, target_modules=targets, task_type="CAUSAL_LM"))
        for name, weight in ours.strategy.trained.items():
            plain.get_parameter(name).data.copy_(weight.data.normal_(std=0.1))
    tokenizer = AutoTokenizer.from_pretrained(base)
    expected = mean_loss(plain, [chatml_example(tokenizer, record["messages"]) for record in records])
    expected.backward()

    for budget in (1, 100, 10_000):
        ours.batcher.budget = budget
        assert first_step_loss(ours, plan.inputs.order.batch_at(1)) == pytest.approx(expected.item(), rel=1e-5)
        assert_same_gradients(ours, plain)
        ours.strategy.optimizer.zero_grad()


def test_examples_of_5_and_200_targets_give_the_gradient_of_one_large_batch(recipe_for, base_model):
    records = [tiny.chat("the cat", " ".join(["dog"] * words)) for words in (4, 199)]
    plan, ours = ready(recipe_for(records), "train.micro_batch_tokens=16")
    first_step_loss(ours, plan.inputs.order.batch_at(1))

    plain, tokenizer = plain_model(base_model()), AutoTokenizer.from_pretrained(base_model())
    examples = [chatml_example(tokenizer, record["messages"]) for record in records]
    width = len(examples[1][0])
    ids = torch.tensor([ids + [0] * (width - len(ids)) for ids, _ in examples])
    labels = torch.tensor([labels + [-100] * (width - len(labels)) for _, labels in examples])
    plain(input_ids=ids, labels=labels).loss.backward()
    assert_same_gradients(ours, plain)


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_editing_one_example_changes_no_other_examples_loss(recipe_for, base_model, architecture):
    _, ours = ready(recipe_for(base=base_model(architecture)))
    first, edited, second = (Segment(*torch.randint(5, 300, (2, 40)).numpy()) for _ in range(3))
    before, after = (ours.strategy.score([(one,), (second,)], each_token=True) for one in (first, edited))
    assert torch.equal(before[40:], after[40:])
    assert not torch.equal(before[:40], after[:40])


def test_a_whole_run_follows_a_plain_adamw_loop(recipe_for, base_model):
    records = tiny.chats(4)
    settings = {"steps": 6, "learning_rate": 1e-2, "warmup_steps": 0, "weight_decay": 0.1, "clip_norm": 0.5}
    run = glotta.train(recipe_for(records, train=settings))

    plain, tokenizer = plain_model(base_model()), AutoTokenizer.from_pretrained(base_model())
    examples = [chatml_example(tokenizer, record["messages"]) for record in records]
    groups = [
        {"params": [weight], "weight_decay": 0.0 if "norm" in name or "embed" in name else 0.1}
        for name, weight in plain.named_parameters()
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-2)
    schedule = get_cosine_schedule_with_warmup(optimizer, 0, 6)
    for step, line in enumerate(tiny.metrics(run), start=1):
        loss = mean_loss(plain, examples)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.5)
        expected = {"step": step, "loss": loss.item(), "grad_norm": norm.item(), "lr": schedule.get_last_lr()[0]}
        assert {key: line[key] for key in expected} == pytest.approx(expected, rel=1e-4)
        assert line["tokens"] == step * sum(len(ids) for ids, _ in examples)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    assert step == 6


def test_validation_loss_is_the_plain_models(recipe_for, base_model, tmp_path):
    held = tiny.chats(5, seed=9)
    tiny.write_jsonl(tmp_path / "held.jsonl", held)
    run = glotta.train(recipe_for(data={"validation": "held.jsonl"}, train={"steps": 5, "eval_every": 2}))

    tokenizer = AutoTokenizer.from_pretrained(base_model())
    examples = [chatml_example(tokenizer, record["messages"]) for record in held]
    found = {line["step"]: line["val_loss"] for line in tiny.metrics(run, "val_loss")}
    assert list(found) == [0, 2, 4, 5]
    assert found[0] == pytest.approx(mean_loss(plain_model(base_model()), examples).item(), rel=1e-5)
    assert found[5] == pytest.approx(mean_loss(plain_model(run.model), examples).item(), rel=1e-5)


def test_a_head_with_an_adapter_takes_the_plain_head_and_says_so(recipe_for, capsys):
    _, ours = ready(recipe_for(lora={"targets": ["q_proj", "lm_head"]}))
    assert (ours.scorer.path.layout, ours.scorer.path.head) == ("packed", "plain")
    assert "Not using the chunked output head" in capsys.readouterr().err


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_model_that_leaks_through_a_convolution_is_not_packed(recipe_for, tmp_path, capsys, monkeypatch, precision):
    monkeypatch.setattr("glotta.fastpath.probe.mixers_of", lambda _: [])  # as for a mixer of an unknown form
    base = tiny.save_model(tmp_path / "hybrid", "lfm2", initializer_range=0.02)  # where the leak is faint
    _, ours = ready(recipe_for(base=base, train={"precision": precision}))
    assert ours.scorer.path.layout == "padded"
    assert "Not using packed micro-batches" in capsys.readouterr().err
