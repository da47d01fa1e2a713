"""The output head fused with its loss, a chunk of rows at a time, so the full logits are never materialized.

Shapes: T target tokens, D hidden size, V vocabulary, N trained rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from glotta.kernels.devices import is_cuda_like
from glotta.kernels.divergence import SoftLabels, divergence_in_place, plain_divergence
from glotta.kernels.matmul import Multiply

Labels = Tensor | SoftLabels

_CPU_CHUNK_LOGITS = 1 << 23
_GPU_CHUNK_LOGITS = 1 << 27
_COMPILED_CHUNK_LOGITS = 1 << 29  # in about the same memory, since they have no copy in fp32
_VOCABULARY_MULTIPLE = 64  # on other sizes, CUDA multiplies several times slower
_LEAST_CHUNK_ROWS = 256  # with fewer, reading the weights again for each chunk takes longer than multiplying
_CACHED_LOGITS = 1 << 18  # a CPU takes a chunk through the softmax in parts that stay in its cache
_WORDS_AT_ONCE = 1024  # MKL is a third slower on a whole vocabulary
_SAFE_IN_FP16 = 1 << 15  # about half of the largest fp16 value
_ROW_GAP = 16  # rows of logits that lie a power of two apart evict each other from the cache


@dataclass(frozen=True)
class LogitTransform:
    """What a model does to its head's output: scale it, then perhaps squash it into (-cap, cap)."""

    scale: float = 1.0
    cap: float | None = None

    def __call__(self, logits: Tensor) -> Tensor:
        logits = logits * self.scale
        return logits if self.cap is None else self.cap * torch.tanh(logits / self.cap)


class TrainedRows(NamedTuple):
    """Trainable rows that replace the rows `ids_N` of a frozen head."""

    ids_N: Tensor
    weight_ND: Tensor


def plain_head_losses(
    hidden_TD: Tensor, weight_VD: Tensor, bias_V: Tensor | None, labels_T: Labels, transform: LogitTransform
) -> Tensor:
    return plain_losses(transform(F.linear(hidden_TD, weight_VD, bias_V).float()), labels_T)


def plain_losses(logits_TV: Tensor, labels_T: Labels) -> Tensor:
    if isinstance(labels_T, SoftLabels):
        return plain_divergence(logits_TV, labels_T)
    return F.cross_entropy(logits_TV, labels_T, reduction="none")


def chunked_head_losses(
    hidden_TD: Tensor,
    weight_VD: Tensor,
    bias_V: Tensor | None,
    labels_T: Labels,
    transform: LogitTransform,
    *,
    summed: bool,
    chunk_rows: int | None = None,
    multiply: Multiply = torch.mm,
    compiled: bool = False,
    trained_rows: TrainedRows | None = None,
) -> Tensor:
    """The loss of each row, or with `summed` their sum. `compiled` fuses all that follows the product in one kernel."""
    device, dtype = hidden_TD.device, torch.promote_types(hidden_TD.dtype, weight_VD.dtype)
    dtype = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else dtype
    compiled = compiled and isinstance(labels_T, Tensor)
    rows = chunk_rows or chunk_size(len(weight_VD), device, compiled=compiled)
    ids_N, rows_ND = trained_rows or (None, None)
    tensors = hidden_TD, weight_VD, bias_V, rows_ND
    wanted = [torch.is_grad_enabled() and tensor is not None and tensor.requires_grad for tensor in tensors]
    job = _Job(labels_T, ids_N, transform, dtype, rows, wanted, multiply, compiled)
    with torch.autocast(device.type, enabled=False):
        return _HeadLoss.apply(job, summed, *tensors)


def chunk_size(vocabulary: int, device: torch.device, *, compiled: bool = False) -> int:
    """How many rows of logits to compute at once."""
    logits = _COMPILED_CHUNK_LOGITS if compiled else _CPU_CHUNK_LOGITS if _is_cached(device) else _GPU_CHUNK_LOGITS
    return max(_LEAST_CHUNK_ROWS, logits // vocabulary)


def padded_vocabulary(vocabulary: int, device: torch.device) -> int:
    """The vocabulary size, rounded up on CUDA to a multiple at which matrix products are fast."""
    return vocabulary + -vocabulary % _VOCABULARY_MULTIPLE if is_cuda_like(device) else vocabulary


def _is_cached(device: torch.device) -> bool:
    """Whether work is cut to fit a CPU's cache."""
    return device.type == "cpu" and not is_cuda_like(device)


@dataclass(frozen=True)
class _Job:
    """The labels and settings of one call to `chunked_head_losses`."""

    labels: Labels
    trained_ids: Tensor | None
    transform: LogitTransform
    dtype: torch.dtype
    chunk_rows: int
    wanted: list[bool]  # the gradients of hidden, weight, bias and the trained rows
    multiply: Multiply
    compiled: bool

    def sweep(
        self,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        trained: Tensor | None,
        *,
        gradients: bool,
        row_weights: Tensor | None = None,
    ) -> tuple[Tensor, list[Tensor | None]]:
        """Each row's loss, and the wanted gradients of their weighted sum."""
        vocabulary, losses = len(weight), hidden.new_empty(len(hidden), dtype=torch.float32)
        hidden, weight = hidden.to(self.dtype), _padded(weight, self.dtype)
        grad_hidden, grad_weight, grad_bias, grad_trained = (
            torch.zeros_like(tensor, dtype=torch.float32) if gradients and wanted and tensor is not None else None
            for tensor, wanted in zip((hidden, weight, bias, trained), self.wanted, strict=True)
        )
        chunks = max(1, -(-len(hidden) // self.chunk_rows))
        is_mkl = _is_cached(hidden.device) and self.dtype == torch.float32 and self.multiply is torch.mm
        buffer = hidden.new_empty(-(-len(hidden) // chunks), vocabulary + _ROW_GAP) if is_mkl else None
        for chunk in range(chunks):
            rows = slice(len(hidden) * chunk // chunks, len(hidden) * (chunk + 1) // chunks)
            # With `gradients`, the products turn into their own gradient. Those of the padding are zero, and stay so.
            products = self.multiply(hidden[rows], weight.T) if buffer is None else _into(buffer, hidden[rows], weight)
            if trained is not None:
                products[:, self.trained_ids] = hidden[rows] @ trained.T.to(self.dtype)
            self._score(products[:, :vocabulary], bias, self.labels[rows], losses[rows], gradients=gradients)
            if row_weights is not None:
                products.mul_(row_weights[rows, None])
            if grad_bias is not None:
                grad_bias += products[:, :vocabulary].sum(0, dtype=torch.float32)
            if grad_trained is not None:
                _add_product(grad_trained, products[:, self.trained_ids], hidden[rows], torch.mm)
            if grad_hidden is not None and trained is not None and self.trained_ids is not None:
                grad_hidden[rows] = products[:, self.trained_ids] @ trained.to(self.dtype)
                products.index_fill_(1, self.trained_ids, 0)
            if grad_hidden is not None:
                grad_hidden[rows] += self.multiply(products, weight)
            if grad_weight is not None:
                _add_product(grad_weight, products, hidden[rows], self.multiply)
            del products  # before the next chunk's are made
        return losses, [grad_hidden, None if grad_weight is None else grad_weight[:vocabulary], grad_bias, grad_trained]

    def _score(self, products: Tensor, bias: Tensor | None, labels: Labels, losses: Tensor, *, gradients: bool) -> None:
        """Write one chunk's losses into `losses`. With `gradients`, overwrite `products` with their gradient."""
        if self.compiled and len(products) > 1:  # a single row would be compiled for anew
            losses.copy_(_compiled(_fusable_cross_entropy)(products, bias, labels, self.transform, gradients))
            return
        cached_rows = max(torch.get_num_threads(), _CACHED_LOGITS // products.shape[1])
        size = cached_rows if _is_cached(products.device) else len(products) + 1
        for part in (slice(start, start + size) for start in range(0, len(products), size)):
            losses[part] = _losses(products[part], bias, labels[part], self.transform, gradients)


def _add_product(total_VD: Tensor, grad_TV: Tensor, hidden_TD: Tensor, multiply: Multiply) -> None:
    """Add `grad_TV.T @ hidden_TD` to `total_VD`, in place."""
    if hidden_TD.dtype == torch.float16:  # a sum over many rows may overflow, and no loss scale reaches this one
        shrinkage = (hidden_TD.abs().sum(0, dtype=torch.float32).max() / _SAFE_IN_FP16).clamp(min=1)
        total_VD.addcmul_(multiply(grad_TV.T, hidden_TD / shrinkage), shrinkage)
    elif hidden_TD.dtype == torch.float32 and multiply is torch.mm:
        total_VD.addmm_(grad_TV.T, hidden_TD)
    else:
        total_VD += multiply(grad_TV.T, hidden_TD)


def _losses(
    products: Tensor, bias: Tensor | None, labels: Labels, transform: LogitTransform, gradients: bool
) -> Tensor:
    """The losses, in fp32. With `gradients`, it overwrites `products` with their gradient."""
    logits = products.float().contiguous()
    if bias is not None:
        logits += bias
    scale, cap = transform.scale, transform.cap
    slope: Tensor | float = scale
    if cap is not None:
        slope = scale * (1 - logits.mul_(scale / cap).tanh_().square())
        logits *= cap
    elif scale != 1:
        logits *= scale
    if isinstance(labels, SoftLabels):
        losses = divergence_in_place(logits, labels, gradients=gradients)
    else:
        losses = _cross_entropy_in_place(logits, labels[:, None], gradients=gradients)
    if gradients:
        products.copy_(logits if cap is None and scale == 1 else logits.mul_(slope))
    return losses


def _cross_entropy_in_place(logits: Tensor, labels: Tensor, *, gradients: bool) -> Tensor:
    # By way of the likeliest token, since the label's own probability may underflow.
    behind = logits.amax(1, keepdim=True) - logits.gather(1, labels)
    probabilities = torch.softmax(logits, dim=1, out=logits)
    losses = behind - probabilities.amax(1, keepdim=True).log()
    if gradients:
        probabilities.scatter_(1, labels, torch.expm1(-losses))
    return losses[:, 0]


def _fusable_cross_entropy(
    products: Tensor, bias: Tensor | None, labels: Tensor, transform: LogitTransform, gradients: bool
) -> Tensor:
    """Cross-entropy with no gather or scatter, so that it compiles to one kernel with no copy of the logits."""
    logits = transform(products.float() if bias is None else products.float() + bias)
    is_label = torch.arange(logits.shape[1], device=logits.device) == labels[:, None]
    largest = logits.amax(1, keepdim=True)
    total = (logits - largest).exp().sum(1, keepdim=True)
    losses = largest - logits.where(is_label, 0).sum(1, keepdim=True) + total.log()
    if gradients:
        slope = transform.scale * (1 if transform.cap is None else 1 - (logits / transform.cap).square())
        products.copy_(((logits - largest).exp() / total - is_label.float()) * slope)
    return losses[:, 0]


@cache
def _compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`torch.compile` with dynamic shapes and without split reductions.

    The first call has the few rows of a probe, for which each row's sums would be split over several kernels.
    """
    return torch.compile(function, dynamic=True, options={"split_reductions": False})


def _padded(weight_VD: Tensor, dtype: torch.dtype) -> Tensor:
    """The head's weight in `dtype`, padded with rows of zeros to `padded_vocabulary`."""
    vocabulary, size = len(weight_VD), padded_vocabulary(len(weight_VD), weight_VD.device)
    if size == vocabulary:
        return weight_VD.to(dtype)
    padded = weight_VD.new_empty(size, weight_VD.shape[1], dtype=dtype)
    padded[:vocabulary], padded[vocabulary:] = weight_VD, 0
    return padded


def _into(buffer: Tensor, hidden_TD: Tensor, weight_VD: Tensor) -> Tensor:
    """Compute `hidden_TD @ weight_VD.T` into `buffer`, a slice of the vocabulary at a time."""
    logits = buffer[: len(hidden_TD), : len(weight_VD)]
    for words, out in zip(weight_VD.split(_WORDS_AT_ONCE), logits.split(_WORDS_AT_ONCE, dim=1), strict=True):
        torch.mm(hidden_TD, words.T, out=out)
    return logits


class _HeadLoss(torch.autograd.Function):
    """The head's loss, with gradients computed during the forward pass while each chunk's logits are at hand.

    That works if backward needs only to rescale them: for a sum, or row by row for a frozen head. Otherwise the logits
    are computed a second time.
    """

    @staticmethod
    def forward(ctx: Any, job: _Job, summed: bool, *tensors: Any) -> Tensor:
        early = any(job.wanted) and (summed or not any(job.wanted[1:]))
        losses, gradients = job.sweep(*tensors, gradients=early)
        ctx.job, ctx.gradients = job, gradients if early else None
        if not early:
            ctx.save_for_backward(*tensors)
        return losses.sum() if summed else losses

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None
        if gradients is None:
            _, gradients = ctx.job.sweep(*ctx.saved_tensors, gradients=True, row_weights=upstream)
        else:
            factor = upstream[:, None] if upstream.ndim else upstream
            gradients = [None if gradient is None else gradient.mul_(factor) for gradient in gradients]
        return None, None, *gradients
