from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from glotta.kernels.attention import packed_attention, plain_attention
from glotta.kernels.attention_blocked import KEPT_TILE_KEYS, Tiles, blocked_attention
from glotta.kernels.head import LogitTransform, chunked_head_losses, plain_head_losses
from glotta.kernels.matmul import linear, onednn_mm
from glotta.kernels.norm import fused_rms_norm
from glotta.kernels.orthogonal import orthogonalized, plain_orthogonalized
from tests.support.tensors import after_prefixes, assert_same_values_and_gradients, needs_onednn, random_tensors


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("softcap", [None, 0.7])
def test_packed_attention_equals_attention_under_a_block_diagonal_mask(causal, softcap):
    lengths = [3, 1, 9]
    inputs = random_tensors((1, 4, 13, 8), (1, 2, 13, 8), (1, 2, 13, 8))
    allowed = torch.block_diag(*(torch.ones(n, n) for n in lengths)).bool()
    plain = plain_attention(*inputs, allowed.tril() if causal else allowed, softcap=softcap).transpose(1, 2)
    assert_same_values_and_gradients(packed_attention(*inputs, lengths, causal=causal, softcap=softcap), plain, inputs)


@pytest.mark.parametrize("causal", [True, False])
def test_attention_with_sinks_equals_a_softmax_with_one_more_column(causal):
    lengths = [3, 1, 9]
    *tensors, sinks = inputs = random_tensors((1, 4, 13, 8), (1, 2, 13, 8), (1, 2, 13, 8), (4,))
    allowed = torch.block_diag(*(torch.ones(n, n) for n in lengths)).bool()
    plain = plain_attention(*tensors, allowed.tril() if causal else allowed, sinks_H=sinks).transpose(1, 2)
    assert_same_values_and_gradients(packed_attention(*tensors, lengths, causal=causal, sinks_H=sinks), plain, inputs)


@pytest.mark.parametrize("key_lengths", [(300, 1, 129, 7), (300, 200, 140, 7)], ids=["alone", "after-prefixes"])
def test_causal_attention_equals_attention_under_a_mask(key_lengths):
    lengths = (300, 1, 129, 7)
    inputs = random_tensors((1, 6, sum(lengths), 8), *[(1, 2, sum(key_lengths), 8)] * 2)
    plain = plain_attention(*inputs, after_prefixes(lengths, key_lengths), scale=0.4).transpose(1, 2)
    found = packed_attention(*inputs, lengths, key_lengths, causal=True, scale=0.4)
    assert_same_values_and_gradients(found, plain, inputs)


@pytest.mark.parametrize("seed", range(12))
def test_blocked_attention_equals_attention_under_a_mask_on_any_tree_of_prefixes(seed):
    lots, keys, count = np.random.default_rng(seed), [np.arange(0)], 0
    for own in lots.choice([1, 7, 63, 64, 65, 200, 800], size=lots.integers(1, 7), p=[0.16] * 6 + [0.04]):
        prefix = keys[-1][: lots.integers(len(keys[-1]) + 1) * lots.integers(2)]
        keys.append(np.concatenate([prefix, np.arange(count, count := count + own)]))
    allowed = torch.zeros(count, count, dtype=torch.bool)
    for places in keys[1:]:
        allowed[places[:, None], places] = True
    groups = (1, 2, 6)[seed % 3]
    inputs = random_tensors((1, 6, count, 8), (1, groups, count, 8), (1, groups, count, 4))
    plain = plain_attention(*inputs, allowed.tril(), scale=0.4).transpose(1, 2)
    tiles = Tiles.of(keys[1:], 6, groups, torch.float32)
    assert_same_values_and_gradients(blocked_attention(*inputs, tiles, scale=0.4), plain, inputs)


def test_blocked_attention_in_bf16_has_the_plain_gradients_in_tiles_that_keep_their_probabilities_and_beyond():
    count = KEPT_TILE_KEYS + 100
    inputs = random_tensors((1, 4, count, 8), (1, 2, count, 8), (1, 2, count, 8))
    plain = plain_attention(*inputs, torch.ones(count, count).tril().bool()).transpose(1, 2)
    fast = blocked_attention(*(x.bfloat16() for x in inputs), Tiles.of([np.arange(count)], 4, 2, torch.bfloat16))
    for part in (slice(None, KEPT_TILE_KEYS), slice(KEPT_TILE_KEYS, None)):
        gradients = (torch.autograd.grad(y[:, part].square().sum(), inputs, retain_graph=True) for y in (fast, plain))
        assert all(
            (found - expected).norm() < 0.03 * expected.norm() for found, expected in zip(*gradients, strict=True)
        )


@pytest.mark.parametrize("transform", [LogitTransform(), LogitTransform(0.25), LogitTransform(2.0, cap=3.0)])
@pytest.mark.parametrize("summed", [True, False])
@pytest.mark.parametrize("head_trains", [True, False])
@pytest.mark.parametrize("chunk_rows", [1, 4, 100])
def test_chunked_head_equals_cross_entropy_over_all_logits(transform, summed, head_trains, chunk_rows):
    hidden, weight, bias = random_tensors((11, 8), (50, 8), (50,))
    weight.requires_grad = bias.requires_grad = head_trains
    labels = torch.arange(11) * 4
    plain = plain_head_losses(hidden, weight, bias, labels, transform)
    fast = chunked_head_losses(hidden, weight, bias, labels, transform, summed=summed, chunk_rows=chunk_rows)
    inputs = [hidden, weight, bias] if head_trains else [hidden]
    assert_same_values_and_gradients(fast, plain.sum() if summed else plain, inputs)


def test_the_loss_of_a_label_whose_probability_underflows_is_exact():
    hidden, weight, labels = torch.tensor([[300.0]]), torch.tensor([[1.0], [-1.0]]), torch.tensor([1])
    assert chunked_head_losses(hidden, weight, None, labels, LogitTransform(), summed=True) == 600


@needs_onednn
@pytest.mark.parametrize(("tokens", "inputs", "outputs"), [(70, 64, 130), (70, 130, 64), (3, 64, 64), (0, 64, 64)])
@pytest.mark.parametrize("transposed", [False, True], ids=["linear", "conv1d"])
def test_a_linear_layer_by_onednn_equals_pytorchs_own(tokens, inputs, outputs, transposed):
    x, stored, bias = random_tensors((1, tokens, inputs), (inputs, outputs)[:: 1 if transposed else -1], (outputs,))
    weight = stored.T if transposed else stored
    assert_same_values_and_gradients(linear(x, weight, bias, onednn_mm), F.linear(x, weight, bias), [x, stored, bias])


def test_the_fused_norm_equals_pytorchs_own():
    inputs = x, weight = random_tensors((2, 5, 16), (16,))
    assert_same_values_and_gradients(fused_rms_norm(x, weight, 0.1), F.rms_norm(x, (16,), weight, 0.1), inputs)


@pytest.mark.parametrize("shape", [(2, 8, 40), (3, 40, 8), (1, 16, 16)])
@pytest.mark.parametrize("decay", [1, 0.1], ids=["even", "nearly-rank-1"])
def test_the_iteration_changes_only_the_singular_values(shape, decay):
    left, values, right = torch.linalg.svd(random_tensors(shape)[0].detach(), full_matrices=False)
    matrices = left * (values * decay ** torch.arange(min(shape[1:])))[:, None] @ right
    found = orthogonalized(matrices, torch.float32)
    torch.testing.assert_close(found, plain_orthogonalized(matrices), rtol=0, atol=1e-4 if decay == 1 else 5e-3)
    assert torch.linalg.svdvals(found).max() < 1.25


TRACED = {
    "norm": (partial(fused_rms_norm, eps=1e-6), [(1, 5, 8), (8,)]),
    "linear": (partial(linear, multiply=torch.mm), [(1, 5, 8), (6, 8), (6,)]),
}


@pytest.mark.parametrize(("kernel", "shapes"), TRACED.values(), ids=TRACED)
def test_the_kernels_inside_a_layer_keep_their_gradients_when_compiled(kernel, shapes):
    inputs, compiled = random_tensors(*shapes), torch.compile(kernel, backend="aot_eager", fullgraph=True)
    assert_same_values_and_gradients(compiled(*inputs), kernel(*inputs), inputs)
