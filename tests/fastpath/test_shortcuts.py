"""Whatever spares work leaves the loss and the gradients those of the plain model, or switches itself off."""

import re

import pytest
import torch
from scipy.stats import ks_2samp
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoTokenizer

import glotta
from glotta.fastpath.scorer import ComputePath
from tests.support import tiny
from tests.support.jobs import assert_same_gradients, first_step_loss, ready
from tests.support.plain import chatml_example, mean_loss, plain_model
from tests.support.tensors import needs_onednn
from tests.support.tiny import instructed, pairs


def assert_equals_plain(plan, ours, base, records):
    plain, tokenizer = plain_model(base), AutoTokenizer.from_pretrained(base)
    expected = mean_loss(plain, [chatml_example(tokenizer, record["messages"]) for record in records])
    expected.backward()
    assert first_step_loss(ours, plan.inputs.order.batch_at(1)) == pytest.approx(expected.item(), rel=1e-5)
    assert_same_gradients(ours, plain)


def rows_seen(stepper):
    seen = []
    embedding = stepper.scorer.model.get_input_embeddings()
    embedding.register_forward_hook(lambda _, ids, __: seen.append(ids[0].numel()))
    return seen


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gemma2"])  # Gemma's window is shorter than the prefix
def test_a_system_prompt_is_computed_once_and_gets_every_examples_gradient(
    recipe_for, base_model, architecture, checkpointing
):
    base, records = base_model(architecture), instructed()
    plan, ours = ready(recipe_for(records, base, train={"batch_size": 6, "activation_checkpointing": checkpointing}))
    path, seen = ours.scorer.path, rows_seen(ours)
    assert (path.shares_prefixes, path.trims_last_layer) == (True, True)
    assert_equals_plain(plan, ours, base, records)
    assert sum(seen) < 0.4 * sum(example.tokens for example in plan.inputs.order.batch_at(1))


def test_a_long_prefix_gets_a_micro_batch_that_is_large_beside_it(recipe_for, base_model):
    records = instructed(words=400)
    plan, ours = ready(recipe_for(records, data={"max_length": 512}, train={"batch_size": 6}))
    assert (plan.job.recipe.train.micro_batch_tokens, ours.scorer.path.kernel) == (2304, "blocked")
    assert_equals_plain(plan, ours, base_model(), records)


def test_the_prompt_of_a_pair_is_computed_once(recipe_for):
    record = pairs(1)[0] | {"prompt": [{"role": "user", "content": "cat " * 100}]}
    plan, ours = ready(recipe_for([record], train={"objective": "dpo"}))
    seen, (unit,) = rows_seen(ours), ours.objective.units(plan.inputs.order.batch_at(1)[0], ())
    together = ours.strategy.score([unit], each_token=True)
    torch.testing.assert_close(together, torch.cat([ours.strategy.score([(side,)], each_token=True) for side in unit]))
    assert seen[0] < seen[1] + seen[2] - 100


def test_sharing_switches_itself_off_under_a_routers_loss(recipe_for, tmp_path, capsys):
    _, ours = ready(recipe_for(instructed(), tiny.save_model(tmp_path / "base", "mixtral", output_router_logits=True)))
    assert (ours.scorer.path.layout, ours.scorer.path.shares_prefixes) == ("packed", False)
    assert "Not using shared prefixes: the router's loss" in capsys.readouterr().err


def test_the_answers_of_a_pair_do_not_share_a_mask_of_dropout(recipe_for, capsys):
    _, ours = ready(recipe_for(pairs(4), lora={"dropout": 0.05}, train={"objective": "dpo"}))
    assert (ours.scorer.path.layout, ours.scorer.path.shares_prefixes) == ("packed", False)
    assert "Not using shared prefixes: dropout" in capsys.readouterr().err


@pytest.mark.parametrize(("fields", "lora"), [({}, {"dropout": 0.3}), ({"attention_dropout": 0.3}, None)])
def test_under_dropout_an_example_that_shares_a_prefix_keeps_the_distribution_of_its_loss(
    recipe_for, tmp_path, fields, lora
):
    base = tiny.save_model(tmp_path / "base", "llama", **fields)
    plan, ours = ready(recipe_for(instructed(words=10), base, lora=lora, train={"batch_size": 3}))
    scorer, segments = ours.scorer.train(), [example.segments[0] for example in plan.inputs.order.batch_at(1)]
    assert scorer.path.shares_prefixes
    for name, weight in scorer.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=0.3)

    @torch.no_grad()
    def draws(segments):
        return [scorer(segments, summed=False)[-segments[-1].targets :].sum().item() for _ in range(200)]

    torch.manual_seed(0)
    shared = draws(segments)
    scorer.take(ComputePath("alone", scorer.own_attention, "plain"))
    assert len(set(shared)) > 190
    assert ks_2samp(shared, draws(segments[-1:])).pvalue > 0.01


@needs_onednn
@pytest.mark.parametrize("architecture", ["qwen2", "gpt2"])
def test_products_by_onednn_give_the_plain_gradients(recipe_for, tmp_path, architecture):
    wide = {"n_embd": 64} if architecture == "gpt2" else {"hidden_size": 64, "intermediate_size": 96}
    base, records = tiny.save_model(tmp_path / "base", architecture, **wide), tiny.chats(6)
    plan, ours = ready(recipe_for(records, base, train={"batch_size": 6, "matmul": "onednn"}))
    with torch.profiler.profile() as profile:
        assert_equals_plain(plan, ours, base, records)
    assert "glotta::onednn_linear" in {event.name for event in profile.events()}


def test_the_damping_of_new_rows_is_fitted_alike_on_every_path(recipe_for, tmp_path):
    base = tiny.save_model(tmp_path / "base", tokens=tiny.tokenizer(None, specials=()))
    recipe, dampings = recipe_for(base=base, train={"new_token_learning_rate": 0.05}), {}
    for compiles in ("true", "false"):
        scorer = ready(recipe, f"train.compile={compiles}")[1].scorer
        fitted = [module.damping_KD for module in scorer.modules() if hasattr(module, "damping_KD")]
        dampings[scorer.path.trims_last_layer] = fitted[-1]
    assert torch.equal(dampings[True], dampings[False])


def test_a_norm_of_another_kind_keeps_its_own_code(recipe_for, base_model):
    assert ready(recipe_for())[1].scorer.path.fused_norms
    assert not ready(recipe_for(base=base_model("gpt_neo")))[1].scorer.path.fused_norms  # it subtracts the mean


def test_layers_below_all_that_trains_keep_nothing_for_the_backward_pass(recipe_for):
    plan, ours = ready(recipe_for(model={"freeze": ["embed_tokens", "layers.0"]}))
    tracked = []
    for layer in ours.scorer.model.model.layers:
        layer.register_forward_hook(lambda _, __, output: tracked.append(output.grad_fn is not None))
    first_step_loss(ours, plan.inputs.order.batch_at(1))
    assert tracked == [False, True]


class HostReads(TorchDispatchMode):
    """The operations whose result the host must wait for: a value, or a shape that depends on values."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags)
        if operation is torch.ops.aten.index.Tensor:
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        self.found += [str(operation)] * bool(waits)
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("lora", [None, {"rank": 4}])
def test_the_host_reads_nothing_until_the_last_micro_batch_is_done(recipe_for, lora):
    plan, ours = ready(recipe_for(instructed(), lora=lora, train={"batch_size": 6, "micro_batch_tokens": 128}))
    seen = rows_seen(ours)
    with HostReads() as reads:
        first_step_loss(ours, plan.inputs.order.batch_at(1))
    assert len(seen) > 1
    assert reads.found == ["aten._local_scalar_dense.default"]  # the loss


def test_the_logged_utilization_counts_the_operations_that_pytorch_counts(recipe_for, base_model, capsys):
    records = [tiny.chat("cat", " ".join(["dog"] * 40))]
    (line,) = tiny.metrics(glotta.train(recipe_for(records)))
    ids, labels = chatml_example(AutoTokenizer.from_pretrained(base_model()), records[0]["messages"])
    targets = torch.tensor([index - 1 for index, label in enumerate(labels) if label != -100])
    plain = plain_model(base_model())
    with FlopCounterMode(display=False) as counter:
        plain(torch.tensor([ids[: targets[-1] + 1]]), logits_to_keep=targets).logits.sum().backward()
    assert line["flops"] == pytest.approx(counter.get_total_flops(), rel=0.02)
    share, peak = re.search(r"utilization: (\d+)% of a measured peak of (\d+) GFLOP", capsys.readouterr().err).groups()
    assert int(share) == pytest.approx(100 * line["flops"] / line["seconds"] / (1e9 * int(peak)), abs=1)
