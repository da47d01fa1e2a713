"""Random tensors, and comparing a kernel with its plain twin."""

import pytest
import torch

needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no oneDNN")


def random_tensors(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).requires_grad_() for shape in shapes]


def assert_same_values_and_gradients(fast, plain, inputs):
    torch.testing.assert_close(fast, plain, rtol=1e-4, atol=1e-4)
    upstream = torch.randn(plain.shape, generator=torch.Generator().manual_seed(1))
    found, expected = (torch.autograd.grad(output, inputs, upstream) for output in (fast, plain))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def after_prefixes(lengths, key_lengths):
    """Who may attend to whom, where each sequence's queries are the last of its keys."""
    return torch.block_diag(*(torch.ones(n, k).tril(k - n) for n, k in zip(lengths, key_lengths, strict=True))).bool()
