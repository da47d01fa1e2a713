"""Makes glotta take its CUDA branches on a CPU, with plain PyTorch standing in for the flash attention kernel."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from glotta.kernels import devices

_installed = ExitStack()


def install() -> None:
    """For the rest of this process."""
    _installed.enter_context(cuda_on_cpu())


@contextmanager
def cuda_on_cpu() -> Iterator[None]:
    """What `torch.compile` traces is run as it is, since generating a CPU's code would prove nothing about a GPU."""
    if "cpu" in devices.CUDA_LIKE:
        yield
        return
    library = torch.library.Library("aten", "IMPL")
    library.impl("_flash_attention_forward", _forward, "CPU")  # `varlen_attn` calls these
    library.impl("_flash_attention_backward", _backward, "CPU")
    devices.CUDA_LIKE.add("cpu")
    try:
        with torch.compiler.set_stance(force_backend="aot_eager"):
            yield
    finally:
        devices.CUDA_LIKE.remove("cpu")
        library._destroy()


@torch.autocast("cpu", enabled=False)
def _forward(
    query: Tensor, key: Tensor, value: Tensor, *arguments: Any, scale: float | None = None, **options: Any
) -> tuple[Tensor, ...]:
    dropout = arguments[4]
    seed = torch.randint(2**31, (2,)) if dropout else torch.zeros(2, dtype=torch.int64)
    output = query.new_empty(query.shape)
    for rows, seen, weights, kept in _sequences(query, key, value, *arguments[:6], seed, scale, options):
        output[rows] = (weights * kept @ _by_head(value[seen], query)).transpose(0, 1)
    return output, torch.zeros(query.shape[1], len(query)), seed, torch.empty(0), query.new_empty(0)


@torch.autocast("cpu", enabled=False)
def _backward(
    upstream: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *arguments: Any,
    scale: float | None = None,
    **options: Any,
) -> tuple[Tensor, ...]:
    grad_query, grad_key, grad_value = map(torch.empty_like, (query, key, value))
    for rows, seen, weights, kept in _sequences(query, key, value, *arguments[2:9], scale, options):
        grad = _by_head(upstream[rows], query)
        grad_weights = grad @ _by_head(value[seen], query).mT * kept
        grad_scores = weights * (grad_weights - (weights * grad_weights).sum(-1, keepdim=True))
        grad_scores *= query.shape[-1] ** -0.5 if scale is None else scale
        grad_query[rows] = (grad_scores @ _by_head(key[seen], query)).transpose(0, 1)
        grad_key[seen] = _by_group(grad_scores.mT @ _by_head(query[rows], query), key)
        grad_value[seen] = _by_group((weights * kept).mT @ grad, value)
    return grad_query, grad_key, grad_value


def _sequences(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_bounds: Tensor,
    key_bounds: Tensor,
    longest_query: int,
    longest_key: int,
    dropout: float,
    is_causal: bool,
    seed: Tensor,
    scale: float | None,
    options: dict[str, Any],
) -> Iterator[tuple[slice, slice, Tensor, Tensor]]:
    """Each one's queries, its keys, its attention weights and its dropout. It refuses what the real kernel does."""
    assert query.dtype == key.dtype == value.dtype in (torch.bfloat16, torch.float16), "flash needs half precision"
    assert query.shape[-1] == value.shape[-1] in range(8, 257, 8), "flash needs heads of up to 256, in steps of 8"
    assert query_bounds.dtype == key_bounds.dtype == torch.int32
    assert (query_bounds[-1], key_bounds[-1]) == (len(query), len(key))
    assert (query_bounds.diff().max(), key_bounds.diff().max()) == (longest_query, longest_key)
    before, after = (options.get(f"window_size_{side}", -1) for side in ("left", "right"))
    generator = torch.Generator().manual_seed(int(seed[0]))
    for ours, theirs in zip(pairwise(query_bounds.tolist()), pairwise(key_bounds.tolist()), strict=True):
        rows, seen = slice(*ours), slice(*theirs)
        scores = _by_head(query[rows], query) @ _by_head(key[seen], query).mT
        scores *= query.shape[-1] ** -0.5 if scale is None else scale
        positions = torch.arange(scores.shape[2])
        ahead = positions - positions[-scores.shape[1] :, None]  # the last query is aligned with the last key
        scores.masked_fill_((ahead > 0) & is_causal | (ahead > after) & (after >= 0), -torch.inf)
        scores.masked_fill_((-ahead > before) & (before >= 0), -torch.inf)
        kept = (torch.rand(scores.shape, generator=generator) >= dropout) / (1 - dropout)
        yield rows, seen, scores.softmax(-1), kept


def _by_head(tensor_TGD: Tensor, query_THD: Tensor) -> Tensor:
    return tensor_TGD.transpose(0, 1).float().repeat_interleave(query_THD.shape[1] // tensor_TGD.shape[1], dim=0)


def _by_group(gradient_HTD: Tensor, like_TGD: Tensor) -> Tensor:
    return gradient_HTD.unflatten(0, (like_TGD.shape[1], -1)).sum(1).transpose(0, 1)
