"""The kernels that a GPU takes, on a CPU. Plain PyTorch stands in for flash attention's own operator."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoTokenizer

from benchmarks.gpu.cuda_on_cpu import cuda_on_cpu
from glotta.data.example import Segment
from glotta.fastpath.probe import Wishes, choose_path
from glotta.fastpath.scorer import Scorer
from glotta.kernels.attention import plain_attention
from glotta.kernels.attention_blocked import Tiles, blocked_attention
from glotta.kernels.attention_grid import Grid
from glotta.kernels.head import LogitTransform, chunked_head_losses, plain_head_losses
from tests.support import tiny
from tests.support.jobs import first_step_loss, ready
from tests.support.plain import chatml_example, mean_loss, plain_model
from tests.support.tensors import assert_same_values_and_gradients, random_tensors
from tests.support.tiny import instructed


@pytest.fixture(autouse=True)
def _cuda_branches():
    with cuda_on_cpu():
        yield


class Calls(TorchDispatchMode):
    """The shapes given to each operator whose name holds one of the words."""

    def __init__(self, *words):
        super().__init__()
        self.words, self.shapes = words, []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if any(word in str(operation) for word in self.words):
            self.shapes.append([tuple(each.shape) for each in args if isinstance(each, torch.Tensor)])
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("records", [instructed(), tiny.chats(6, longest=90)], ids=["long-prefix", "short-prefix"])
@pytest.mark.parametrize(
    ("precision", "kernel", "tolerance"), [("fp32", "efficient", 1e-4), ("fp16", "flash", 0.01)], ids=["grid", "flash"]
)
@pytest.mark.parametrize(
    ("architecture", "fields"),
    [("llama", {}), ("gemma2", {}), ("gemma2", {"attn_logit_softcapping": None})],
    ids=["grouped", "capped", "window"],
)
def test_a_step_has_the_plain_models_loss_and_gradients(
    recipe_for, tmp_path, records, precision, kernel, tolerance, architecture, fields
):
    base = tiny.save_model(tmp_path / "base", architecture, **fields)
    settings = {"batch_size": 6, "precision": precision, "activation_checkpointing": records != instructed()}
    plan, ours = ready(recipe_for(records, base, train=settings))
    assert (ours.scorer.path.kernel, ours.scorer.path.shares_prefixes) == (kernel, True)
    plain, tokenizer = plain_model(base), AutoTokenizer.from_pretrained(base)
    expected = mean_loss(plain, [chatml_example(tokenizer, record["messages"]) for record in records])
    expected.backward()
    loss = first_step_loss(ours, plan.inputs.order.batch_at(1))
    assert loss == pytest.approx(expected.item(), rel=tolerance / 10)
    for name, weight in plain.named_parameters():
        assert (ours.strategy.trained[name].grad - weight.grad).norm() < tolerance * weight.grad.norm(), name


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("fields", [{}, {"attention_dropout": 0.1}, {"sliding_window": 24}], ids=str)
def test_attention_is_one_call_a_layer_however_many_examples_there_are(recipe_for, tmp_path, precision, fields):
    base = tiny.save_model(tmp_path / "base", "mixtral", **{"sliding_window": None} | fields)
    plan, ours = ready(recipe_for(base=base, train={"batch_size": 12, "precision": precision}))
    units = [unit for example in plan.inputs.order.batch_at(1) for unit in ours.objective.units(example, ())]
    # With dropout, a CPU has no fused kernel.
    with Calls("varlen_attn", "flash_attention", "_safe_softmax") as calls:
        ours.strategy.loss(units)
    assert len(calls.shapes) == 2


@pytest.mark.parametrize(("kernel", "dtype"), [("efficient", None), ("flash", torch.float16)])
def test_a_window_that_looks_both_ways_is_the_plain_models(kernel, dtype):
    from transformers import AutoConfig, AutoModelForMaskedLM

    shape = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2}
    ids = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 0)
    config = AutoConfig.for_model("modernbert", vocab_size=50, local_attention=8, initializer_range=0.5, **shape, **ids)
    torch.manual_seed(0)
    model = AutoModelForMaskedLM.from_config(config, attn_implementation="eager").eval()
    rng = np.random.default_rng(0)
    segments = [Segment(rng.integers(1, 50, n), rng.integers(1, 50, n)) for n in (30, 3, 17)]
    scorer = Scorer(model, torch.device("cpu"), None).eval()
    expected, scorer.autocast = scorer(segments, summed=False), dtype
    choose_path(scorer, range(1, 50), 64, Wishes(kernels=(kernel,)))
    assert scorer.path.kernel == kernel
    torch.testing.assert_close(scorer(segments, summed=False), expected, rtol=0.01 if dtype else 1e-5, atol=0.01)


@pytest.mark.parametrize("transform", [LogitTransform(), LogitTransform(2.0, cap=3.0)])
@pytest.mark.parametrize("summed", [True, False])
@pytest.mark.parametrize("compiled", [True, False])
def test_the_head_multiplies_a_padded_vocabulary_and_equals_the_plain_one(transform, summed, compiled):
    inputs = hidden, weight, bias = random_tensors((11, 8), (70, 8), (70,))
    arguments = hidden, weight, bias, torch.arange(11) * 6, transform
    plain = plain_head_losses(*arguments)
    fast = chunked_head_losses(*arguments, summed=summed, chunk_rows=4, compiled=compiled)
    assert_same_values_and_gradients(fast, plain.sum() if summed else plain, inputs)
    with Calls("aten.mm", "addmm") as calls:
        chunked_head_losses(*arguments, summed=summed)
    assert {size for shapes in calls.shapes for shape in shapes for size in shape} == {11, 8, 128}


def test_blocked_attention_in_bf16_is_not_blinded_by_a_large_bias():
    query, key, value = (x.detach() for x in random_tensors((1, 4, 40, 16), (1, 2, 40, 16), (1, 2, 40, 16)))
    query[..., -1], key[..., -1] = 100, 100
    narrow = [x.bfloat16() for x in (query, key, value)]
    expected = plain_attention(*(x.float() for x in narrow), torch.ones(40, 40).tril().bool()).transpose(1, 2)
    tiles = Tiles.of([np.arange(40)], 4, 2, torch.bfloat16)
    assert (blocked_attention(*narrow, tiles) - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize(("count", "prefix", "own"), [(8, 1000, 50), (32, 2000, 100), (64, 4000, 20)])
def test_the_grid_does_not_pad_each_example_to_the_prefix_that_it_shares(count, prefix, own):
    lengths = [prefix + own] + [own] * (count - 1)
    keys = [np.r_[:prefix, end - own : end] for end in np.cumsum(lengths)]
    blocks = Grid.of(lengths, keys, torch.from_numpy).blocks
    cells = sum(block.queries.places.numel() * block.keys.places.shape[1] for block in blocks)
    assert cells < 1.3 * sum(lengths) * (prefix + own)


def test_the_heads_gradient_does_not_overflow_in_fp16():
    hidden, labels, (weight,) = torch.full((800, 1), 200.0), torch.zeros(800).long(), random_tensors((64, 1))
    arguments = hidden, weight, None, labels, LogitTransform(0.9)
    with torch.autocast("cpu", torch.float16):
        loss = chunked_head_losses(*arguments, summed=True)
    (found,), (expected,) = (torch.autograd.grad(each, weight) for each in (loss, plain_head_losses(*arguments).sum()))
    assert expected.abs().max() > torch.finfo(torch.float16).max
    assert (found - expected).norm() < 0.01 * expected.norm()
