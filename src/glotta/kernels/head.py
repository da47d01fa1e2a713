"""The output head and cross-entropy in one, a chunk of rows at a time, so that all logits never exist at once.

Shapes: T target tokens, D hidden size, V vocabulary.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from glotta.kernels.matmul import Multiply

_CHUNK_LOGITS = {"cpu": 1 << 23, "other": 1 << 27}
_LEAST_CHUNK_ROWS = 256  # with fewer, reading the weights again for each chunk takes longer than multiplying
_CACHED_LOGITS = 1 << 18  # a CPU takes a chunk through the softmax in parts that stay in its cache
_WORDS_AT_ONCE = 1024  # MKL is a third slower on a whole vocabulary
_ROW_GAP = 16  # rows of logits that lie a power of two apart evict each other from the cache


@dataclass(frozen=True)
class LogitTransform:
    """What a model does to its head's output: scale it, then perhaps squash it into (-cap, cap)."""

    scale: float = 1.0
    cap: float | None = None

    def __call__(self, logits: Tensor) -> Tensor:
        logits = logits * self.scale
        return logits if self.cap is None else self.cap * torch.tanh(logits / self.cap)


def plain_head_losses(
    hidden_TD: Tensor, weight_VD: Tensor, bias_V: Tensor | None, labels_T: Tensor, transform: LogitTransform
) -> Tensor:
    return F.cross_entropy(transform(F.linear(hidden_TD, weight_VD, bias_V).float()), labels_T, reduction="none")


def chunked_head_losses(
    hidden_TD: Tensor,
    weight_VD: Tensor,
    bias_V: Tensor | None,
    labels_T: Tensor,
    transform: LogitTransform,
    *,
    summed: bool,
    chunk_rows: int | None = None,
    multiply: Multiply = torch.mm,
) -> Tensor:
    """The loss of each row, or with `summed` their sum."""
    device = hidden_TD.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight_VD.dtype
    rows = chunk_rows or chunk_size(len(weight_VD), device)
    wanted = [torch.is_grad_enabled() and t is not None and t.requires_grad for t in (hidden_TD, weight_VD, bias_V)]
    job = _Job(labels_T, transform, dtype, rows, wanted, multiply)
    with torch.autocast(device, enabled=False):
        return _HeadLoss.apply(hidden_TD, weight_VD, bias_V, job, summed)


def chunk_size(vocabulary: int, device: str) -> int:
    return max(_LEAST_CHUNK_ROWS, _CHUNK_LOGITS.get(device, _CHUNK_LOGITS["other"]) // vocabulary)


@dataclass(frozen=True)
class _Job:
    labels: Tensor
    transform: LogitTransform
    dtype: torch.dtype
    chunk_rows: int
    wanted: list[bool]  # the gradients of hidden, weight and bias
    multiply: Multiply

    def sweep(
        self, hidden: Tensor, weight: Tensor, bias: Tensor | None, *, gradients: bool, row_weights: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor | None]]:
        """Each row's loss, and the wanted gradients of their weighted sum."""
        losses = hidden.new_empty(len(hidden), dtype=torch.float32)
        grad_hidden, grad_weight, grad_bias = (
            torch.zeros_like(tensor, dtype=torch.float32) if gradients and wanted and tensor is not None else None
            for tensor, wanted in zip((hidden, weight, bias), self.wanted, strict=True)
        )
        hidden, weight = hidden.to(self.dtype), weight.to(self.dtype)
        chunks = max(1, -(-len(hidden) // self.chunk_rows))
        is_mkl = hidden.is_cpu and self.dtype == torch.float32 and self.multiply is torch.mm
        buffer = hidden.new_empty(-(-len(hidden) // chunks), len(weight) + _ROW_GAP) if is_mkl else None
        for chunk in range(chunks):
            rows = slice(len(hidden) * chunk // chunks, len(hidden) * (chunk + 1) // chunks)
            logits = self.multiply(hidden[rows], weight.T) if buffer is None else _into(buffer, hidden[rows], weight)
            size = max(torch.get_num_threads(), _CACHED_LOGITS // len(weight)) if logits.is_cpu else len(losses) + 1
            for part, labels, out in zip(
                *(t.split(size) for t in (logits, self.labels[rows], losses[rows])), strict=True
            ):
                out.copy_(self._cross_entropy(part, bias, labels[:, None], gradients=gradients))
            if not gradients:
                continue
            grad_logits = logits if row_weights is None else logits.mul_(row_weights[rows, None])
            if grad_bias is not None:
                grad_bias += grad_logits.sum(0, dtype=torch.float32)
            if grad_hidden is not None:
                grad_hidden[rows] = self.multiply(grad_logits, weight)
            if grad_weight is not None and self.dtype == torch.float32 and self.multiply is torch.mm:
                grad_weight.addmm_(grad_logits.T, hidden[rows])
            elif grad_weight is not None:
                grad_weight += self.multiply(grad_logits.T, hidden[rows])
        return losses, [grad_hidden, grad_weight, grad_bias]

    def _cross_entropy(self, products: Tensor, bias: Tensor | None, labels: Tensor, *, gradients: bool) -> Tensor:
        """The losses, in fp32. With `gradients`, it overwrites `products` with their gradient."""
        logits = products.float().contiguous()
        if bias is not None:
            logits += bias
        scale, cap = self.transform.scale, self.transform.cap
        slope: Tensor | float = scale
        if cap is not None:
            slope = scale * (1 - logits.mul_(scale / cap).tanh_().square())
            logits *= cap
        elif scale != 1:
            logits *= scale
        # By way of the likeliest token, since the label's own probability may underflow.
        behind = logits.amax(1, keepdim=True) - logits.gather(1, labels)
        probabilities = torch.softmax(logits, dim=1, out=logits)
        losses = behind - probabilities.amax(1, keepdim=True).log()
        if gradients:
            grad = probabilities.scatter_(1, labels, torch.expm1(-losses))
            products.copy_(grad if cap is None and scale == 1 else grad.mul_(slope))
        return losses[:, 0]


def _into(buffer: Tensor, hidden_TD: Tensor, weight_VD: Tensor) -> Tensor:
    logits = buffer[: len(hidden_TD), : len(weight_VD)]
    for words, out in zip(weight_VD.split(_WORDS_AT_ONCE), logits.split(_WORDS_AT_ONCE, dim=1), strict=True):
        torch.mm(hidden_TD, words.T, out=out)
    return logits


class _HeadLoss(torch.autograd.Function):
    """Takes the gradients during the forward pass, while each chunk's logits are at hand.

    That works if backward needs only to rescale them: for a sum, or row by row for a frozen head. Otherwise the logits
    are computed a second time.
    """

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None, job: _Job, summed: bool) -> Tensor:
        early = any(job.wanted) and (summed or not any(job.wanted[1:]))
        losses, gradients = job.sweep(hidden, weight, bias, gradients=early)
        ctx.job, ctx.gradients = job, gradients if early else None
        if not early:
            ctx.save_for_backward(hidden, weight, bias)
        return losses.sum() if summed else losses

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None
        if gradients is None:
            _, gradients = ctx.job.sweep(*ctx.saved_tensors, gradients=True, row_weights=upstream)
        else:
            factor = upstream[:, None] if upstream.ndim else upstream
            gradients = [None if gradient is None else gradient.mul_(factor) for gradient in gradients]
        return *gradients, None, None
