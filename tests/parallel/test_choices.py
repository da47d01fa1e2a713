from itertools import count
from types import SimpleNamespace

import pytest

import glotta
from glotta.data.batching.dealing import share_at
from glotta.hardware.world import World
from glotta.planning.plan import make_plan
from glotta.training import checkpointing
from tests.support import tiny


@pytest.mark.parametrize(("size", "expected"), [("350m", "ddp"), ("3b", "fsdp")])
def test_auto_shards_only_a_model_that_does_not_fit(recipe_for, base_model, monkeypatch, size, expected):
    monkeypatch.setattr(World, "memory", 24 * 10**9)
    model = {"base": None, "architecture": "llama", "size": size, "tokenizer": str(base_model())}
    plan = make_plan(glotta.load_recipe(recipe_for(model=model)), World(size=4))
    assert (plan.job.recipe.train.strategy, plan.job.recipe.train.activation_checkpointing) == (expected, False)


@pytest.mark.parametrize(("size", "shards"), [("1b", 4), ("3b", 8)])
def test_one_copy_is_spread_over_as_few_machines_as_it_fits_on(recipe_for, base_model, monkeypatch, size, shards):
    monkeypatch.setattr(World, "memory", 13 * 10**9)
    model = {"base": None, "architecture": "llama", "size": size, "tokenizer": str(base_model())}
    recipe = glotta.load_recipe(recipe_for(model=model, train={"batch_size": 16}))
    assert make_plan(recipe, World(size=16, local_size=4)).job.strategy.shards == shards


@pytest.mark.parametrize("batch_size", [8, 16])
def test_devices_that_a_batch_leaves_idle_are_counted(recipe_for, capsys, batch_size):
    make_plan(glotta.load_recipe(recipe_for(train={"batch_size": batch_size})), World(size=16))
    assert ("leaves 8 of the 16 devices idle" in capsys.readouterr().err) == (batch_size == 8)


def test_a_large_batch_is_dealt_out_whole_and_evenly(recipe_for):
    order = make_plan(glotta.load_recipe(recipe_for(tiny.chats(64), train={"batch_size": 64})), World()).inputs.order
    batch, shares = order.batch_at(1), [share_at(order, 1, rank, 4) for rank in range(4)]
    assert sorted(slot for share in shares for slot in share.slots) == list(range(64))
    loads = [sum(example.tokens for example in share.examples) for share in shares]
    assert loads == [sum(batch[slot].tokens for slot in share.slots) for share in shares]
    assert max(loads) - min(loads) <= min(example.tokens for example in batch)
    assert shares[0].source_tokens.total() == sum(loads)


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


def test_slow_checkpoints_are_left_out_unless_their_interval_is_set(recipe_for, monkeypatch, capsys):
    """By a clock on which each of the steps takes 10 seconds, and each save 3."""
    now, write, is_due = 0, checkpointing.write_manifest, checkpointing.Checkpointer.is_due

    def taking(seconds, function):
        def slowly(*arguments, **options):
            nonlocal now
            now += seconds
            return function(*arguments, **options)

        return slowly

    monkeypatch.setattr(checkpointing, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(checkpointing, "write_manifest", taking(3, write))
    monkeypatch.setattr(checkpointing.Checkpointer, "is_due", taking(10, is_due))
    recipe = recipe_for(tiny.chats(4), train={"steps": 45}, checkpoint={"keep": 99})  # each step ends an epoch
    assert saved_steps(glotta.train(recipe)) == [1, 20, 30, 40, 45]
    assert capsys.readouterr().err.count("to keep saving under 3% of the time") == 1
    assert len(saved_steps(glotta.train(recipe, ["checkpoint.every=100"], restart=True))) == 45


@pytest.mark.parametrize(("settings", "saved"), [({}, [1, 3]), ({"every_minutes": 30}, [1, 2, 3])])
def test_an_interval_that_is_set_to_its_default_is_kept_too(recipe_for, monkeypatch, settings, saved):
    """Half an hour passes at each look at the clock."""
    monkeypatch.setattr(checkpointing, "time", SimpleNamespace(monotonic=count(step=1800).__next__))
    recipe = recipe_for(train={"steps": 3}, checkpoint=settings)
    assert (glotta.load_recipe(recipe).checkpoint.every, saved_steps(glotta.train(recipe))) == (100, saved)
