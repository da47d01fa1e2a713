import math

import pytest
import torch
from peft import LoraConfig
from transformers import AutoTokenizer

import glotta
from glotta.data.example import NO_LOSS
from glotta.parallel.strategy import Strategy
from tests.support import tiny
from tests.support.jobs import ready
from tests.support.plain import plain_model
from tests.support.tiny import pairs

# TRL takes loss on whatever follows the prompt, so this template writes no line break after the last turn.
TEMPLATE = tiny.CHATML.replace("<|im_end|>\n' }}", "<|im_end|>' }}")


@pytest.mark.parametrize(("architecture", "lora"), [("llama", False), ("llama", True), ("bloom", False)])
def test_the_loss_and_the_rewards_equal_trls_at_every_step(recipe_for, tmp_path, architecture, lora):
    from datasets import Dataset
    from trl import DPOConfig, DPOTrainer

    base, records = tiny.save_model(tmp_path / "base", architecture, tiny.tokenizer(TEMPLATE)), pairs(4)
    settings = {"objective": "dpo", "dpo_beta": 0.2, "steps": 4, "learning_rate": 1e-3, "schedule": "constant"}
    recipe = recipe_for(records, base, lora={"rank": 4} if lora else None, train=settings | {"micro_batch_tokens": 90})
    run = glotta.train(recipe)

    config = DPOConfig(
        tmp_path / "trl",
        beta=0.2,
        max_steps=4,
        learning_rate=1e-3,
        lr_scheduler_type="constant",
        per_device_train_batch_size=4,
        logging_steps=1,
        use_cpu=True,
        bf16=False,
        report_to=[],
        save_strategy="no",
    )
    trainer = DPOTrainer(
        plain_model(base),
        None if lora else plain_model(base),
        args=config,
        train_dataset=Dataset.from_list(records),
        processing_class=AutoTokenizer.from_pretrained(base),
        peft_config=LoraConfig(r=4, lora_alpha=8, target_modules="all-linear") if lora else None,
    )
    for name, weight in ready(recipe)[1].strategy.trained.items():  # the same random start for the adapter
        trainer.model.get_parameter(name).data.copy_(weight)
    trainer.train()
    expected = [line["loss"] for line in trainer.state.log_history if "loss" in line]
    assert expected[0] == pytest.approx(math.log(2), abs=1e-4)
    assert expected[-1] < 0.65
    assert tiny.curve(run) == pytest.approx(expected, abs=1e-3)
    for ours, theirs in (("reward_margin", "rewards/margins"), ("reward_accuracy", "rewards/accuracies")):
        expected = [line[theirs] for line in trainer.state.log_history if theirs in line]
        assert tiny.curve(run, ours)[1:] == pytest.approx(expected[1:], abs=3e-3)  # at first, rounding decides a tie


def test_rewards_are_validated_logged_and_charted(recipe_for, capsys):
    recipe = recipe_for(pairs(4), train={"objective": "dpo", "steps": 3, "learning_rate": 1e-3, "eval_every": 1})
    run = glotta.train(recipe, [f"data.validation={recipe.with_name('data.jsonl')}"])
    # Every batch is the whole of the data, so a validation sees what the next step trains on.
    for name in ("reward_margin", "reward_accuracy"):
        assert tiny.curve(run, f"val_{name}")[1:-1] == pytest.approx(tiny.curve(run, name)[1:], abs=1e-4)
    assert "reward accuracy 1.000" in capsys.readouterr().err
    assert "Reward margin" in (run.folder / "report.html").read_text("utf-8")


def test_the_reference_is_scored_once_and_survives_a_resume(recipe_for, tmp_path, monkeypatch):
    settings = {"objective": "dpo", "steps": 6, "learning_rate": 1e-3, "schedule": "constant"}
    recipe, scored, original = recipe_for(pairs(12), train=settings), [], Strategy.score

    def score(self, units, **options):
        scored.extend(segment for (segment,) in units if segment.labels[0] == NO_LOSS)  # the probe's have no prompt
        return original(self, units, **options)

    expected = glotta.train(recipe, [f"output={tmp_path / 'undisturbed'}"])
    monkeypatch.setattr(Strategy, "score", score)
    glotta.train(recipe, ["train.steps=2"])
    assert len(scored) == 2 * 8
    run = glotta.train(recipe)
    assert len(scored) == 2 * 12
    torch.testing.assert_close(tiny.saved_weights(run), tiny.saved_weights(expected), rtol=0, atol=1e-4)


def test_the_models_own_dropout_does_not_pass_for_a_preference(recipe_for, tmp_path):
    base = tiny.save_model(tmp_path / "base", "gpt2", resid_pdrop=0.3, attn_pdrop=0.3)
    run = glotta.train(recipe_for(pairs(8), base, data={"validation": 2}, train={"objective": "dpo"}))
    assert (tiny.curve(run)[0], tiny.curve(run, "val_loss")[0]) == pytest.approx((math.log(2),) * 2, abs=1e-4)


def test_a_long_pair_loses_its_oldest_exchanges_on_both_sides(recipe_for):
    prompt = tiny.chat(" ".join(["cat"] * 60), "dog", "river")["messages"]
    record = {"prompt": prompt, "chosen": "stone", "rejected": "green"}
    preview = glotta.check(recipe_for([record], data={"max_length": 40}, train={"objective": "dpo"}))
    assert (preview.examples, preview.truncated) == (1, 1)
    assert tiny.targets(preview.samples[0]) == ["stone<|im_end|>", "green<|im_end|>"]
    assert "cat" not in "".join(text for text, _ in preview.samples[0].spans)


def test_pairs_without_dpo_teach_the_chosen_answer_and_dpo_without_pairs_is_refused(recipe_for, capsys):
    (sample,) = glotta.check(recipe_for([{"prompt": "a", "chosen": "stone", "rejected": "green"}])).samples
    assert tiny.targets(sample) == ["stone<|im_end|>"]
    assert "since train.objective is not dpo" in capsys.readouterr().err
    with pytest.raises(glotta.UserError, match="takes pairs"):
        glotta.check(recipe_for(train={"objective": "dpo"}))
