import pytest

import glotta
from glotta.parallel.world import World
from glotta.training.plan import make_plan
from tests import tiny


@pytest.mark.parametrize(("size", "expected"), [("350m", "ddp"), ("3b", "fsdp")])
def test_auto_shards_only_a_model_that_does_not_fit(recipe_for, base_model, monkeypatch, size, expected):
    monkeypatch.setattr(World, "memory", 24 * 10**9)
    model = {"base": None, "architecture": "llama", "size": size, "tokenizer": str(base_model())}
    plan = make_plan(glotta.load_recipe(recipe_for(model=model)), World(size=4))
    assert (plan.recipe.train.strategy, plan.recipe.train.activation_checkpointing) == (expected, False)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["train.strategy=fsdp", "train.optimizer=adamw_8bit"], "strategy=fsdp does not work with adamw_8bit"),
        (["train.strategy=deepspeed", "model.quantize=nf4"], "strategy=deepspeed does not work with model.quantize"),
        (["train.strategy=fsdp", "train.deepspeed.stage=3"], "has no use for deepspeed"),
        (["--devices=0"], "--devices is 0"),
    ],
)
def test_what_a_strategy_cannot_do_is_refused_by_name(recipe_for, cli, overrides, message):
    status, _, error = cli("train", recipe_for(lora={}), *overrides)
    assert status == 2
    assert message in error


def saved_steps(run):
    return sorted(int(path.name[5:]) for path in run.folder.glob("checkpoints/*"))


def test_checkpoints_are_also_taken_at_each_epochs_end_and_by_elapsed_time(recipe_for):
    recipe = recipe_for(tiny.chats(10), train={"steps": 7}, checkpoint={"every": 5, "keep": 99})
    assert saved_steps(glotta.train(recipe)) == [3, 5, 6, 7]
    assert saved_steps(glotta.train(recipe, ["checkpoint.every_minutes=1e-9"], restart=True)) == [1, 2, 3, 4, 5, 6, 7]
