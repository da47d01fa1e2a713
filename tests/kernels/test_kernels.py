import pytest
import torch

from glotta.kernels.attention import packed_attention, plain_attention
from glotta.kernels.head import LogitTransform, chunked_head_losses, plain_head_losses
from glotta.kernels.lora import fused_lora, plain_lora


def random_tensors(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).requires_grad_() for shape in shapes]


def assert_same_values_and_gradients(fast, plain, inputs):
    torch.testing.assert_close(fast, plain, rtol=1e-4, atol=1e-4)
    upstream = torch.randn(plain.shape, generator=torch.Generator().manual_seed(1))
    found, expected = (torch.autograd.grad(output, inputs, upstream) for output in (fast, plain))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("softcap", [None, 0.7])
def test_packed_attention_equals_attention_under_a_block_diagonal_mask(causal, softcap):
    lengths = [3, 1, 9]
    inputs = random_tensors((1, 4, 13, 8), (1, 2, 13, 8), (1, 2, 13, 8))
    allowed = torch.block_diag(*(torch.ones(n, n) for n in lengths)).bool()
    plain = plain_attention(*inputs, allowed.tril() if causal else allowed, softcap=softcap).transpose(1, 2)
    assert_same_values_and_gradients(packed_attention(*inputs, lengths, causal=causal, softcap=softcap), plain, inputs)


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


def test_fused_lora_equals_the_layer_plus_its_update():
    x, weight, bias, a, b = random_tensors((2, 5, 8), (6, 8), (6,), (3, 8), (6, 3))
    arguments = (x, weight.detach(), bias.detach(), a, b, 1.5)
    assert_same_values_and_gradients(fused_lora(*arguments), plain_lora(*arguments), [x, a, b])
