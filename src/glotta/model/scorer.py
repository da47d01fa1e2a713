"""From segments to the loss of their targets, on a fast path or the plain one."""

import inspect
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glotta.data.example import NO_LOSS, Segment
from glotta.kernels.head import LogitTransform, chunked_head_losses
from glotta.model.fusing import set_fused
from glotta.model.loading import Model, unwrapped
from glotta.tokenizer.loading import quiet_transformers

# Shown to the model as its head's output. The ends are far out, because a soft cap leaves small logits as they are.
_RAMP = (2.0**-12, 1.0, -7.0, 60.0, -500.0, 2.0**19, 2.0**20)


@dataclass(frozen=True)
class ComputePath:
    layout: Literal["packed", "padded", "alone"]  # end to end in one row; a row each; a forward pass each
    attention: str  # an implementation that transformers knows by this name
    head: Literal["chunked", "plain"]
    fused_lora: bool = False

    def __str__(self) -> str:
        layout = {
            "packed": "packed micro-batches without padding, attention inside each example",
            "padded": "length-sorted padded micro-batches",
            "alone": "one example at a time",
        }[self.layout]
        head = "the output head at targets only, in chunks" if self.head == "chunked" else "the plain output head"
        return f"{layout}; {head}" + "; fused LoRA" * self.fused_lora


class Scorer(nn.Module):
    """Runs the model's own forward pass. A segment's label at a position is what to predict *from* that position."""

    def __init__(self, model: Model, device: torch.device, autocast: torch.dtype | None, pad_id: int = 0) -> None:
        super().__init__()
        self.model, self._autocast, self._pad_id = model, autocast, pad_id
        base = unwrapped(model)
        self.own_attention: str = base.config._attn_implementation
        self.path = ComputePath("alone", self.own_attention, "plain")
        self._device = device
        self._options = {"use_cache": False} if "use_cache" in inspect.signature(base.forward).parameters else {}
        self._transform: LogitTransform | None = None

    def balance_experts(self) -> None:
        """Asks for the router's loss, whatever the config says. In the config, it would reach inference too."""
        self._options["output_router_logits"] = True

    def take(self, path: ComputePath) -> bool:
        """Switches to `path`. Returns False if the model has no way to use its attention."""
        base = unwrapped(self.model)
        if base.config._attn_implementation != path.attention:
            with quiet_transformers():
                base.set_attn_implementation(path.attention)
        set_fused(self.model, path.fused_lora)
        self.path = path
        return base.config._attn_implementation == path.attention

    def forward(self, segments: Sequence[Segment], *, summed: bool) -> Tensor:
        """The loss of each target, in order. With `summed`, their sum and a router's loss if the model has one."""
        if self.path.layout == "alone" and len(segments) > 1:
            parts = [self.forward([segment], summed=summed) for segment in segments]
            return torch.stack(parts).sum() if summed else torch.cat(parts)

        inputs, labels = self._packed(segments) if self.path.layout == "packed" else self._padded(segments)
        positions = np.flatnonzero(labels != NO_LOSS)
        targets, labels_T = self._tensor(positions), self._tensor(labels.ravel()[positions])
        with torch.autocast(self._device.type, self._autocast, enabled=self._autocast is not None):
            if self.path.head == "chunked":
                output, losses = self._through_chunked_head(inputs, targets, labels_T, summed=summed)
            else:
                output = self.model(**inputs, **self._options)
                logits = output.logits.flatten(0, 1)[targets.to(output.logits.device)].float()
                losses = F.cross_entropy(logits, labels_T.to(logits.device), reduction="sum" if summed else "none")
        if summed and self.training and (router_loss := getattr(output, "aux_loss", None)) is not None:
            config = self.model.config.get_text_config()
            coefficient = getattr(config, "router_aux_loss_coef", getattr(config, "aux_loss_coef", 0.0))
            losses = losses + coefficient * router_loss * len(positions)
        return losses.to(self._device)

    def _packed(self, segments: Sequence[Segment]) -> tuple[dict[str, Any], np.ndarray]:
        inputs = {
            "input_ids": self._tensor(np.concatenate([segment.tokens for segment in segments]))[None],
            "position_ids": self._tensor(np.concatenate([np.arange(len(segment)) for segment in segments]))[None],
            "packed_lengths": tuple(map(len, segments)),
        }
        return inputs, np.concatenate([segment.labels for segment in segments])

    def _padded(self, segments: Sequence[Segment]) -> tuple[dict[str, Any], np.ndarray]:
        lengths = np.array([len(segment) for segment in segments])
        is_real = np.arange(lengths.max()) < lengths[:, None]
        tokens, labels = np.full(is_real.shape, self._pad_id), np.full(is_real.shape, NO_LOSS)
        tokens[is_real] = np.concatenate([segment.tokens for segment in segments])
        labels[is_real] = np.concatenate([segment.labels for segment in segments])
        return {"input_ids": self._tensor(tokens), "attention_mask": self._tensor(is_real)}, labels

    def _through_chunked_head(
        self, inputs: dict[str, Any], targets: Tensor, labels: Tensor, *, summed: bool
    ) -> tuple[Any, Tensor]:
        """Takes the head's input for the kernel and leaves the head itself no rows, so no architecture is special."""
        head, hidden = self.model.get_output_embeddings(), []

        def divert(module: nn.Module, arguments: tuple[Tensor, ...]) -> Tensor:
            hidden.append(arguments[0].flatten(0, 1))
            return arguments[0][:, :0]

        with ExitStack() as hooks:
            hooks.enter_context(head.register_forward_pre_hook(divert))
            if self._transform is None:
                hooks.enter_context(head.register_forward_hook(lambda *_: torch.tensor([[_RAMP]], device=self._device)))
            output = self.model(**inputs, **self._options)
        self._transform = self._transform or _fit_transform(output.logits)
        (rows,), bias = hidden, getattr(head, "bias", None)
        rows, labels = rows.index_select(0, targets.to(rows.device)), labels.to(rows.device)
        return output, chunked_head_losses(rows, head.weight, bias, labels, self._transform, summed=summed)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device, torch.int64, non_blocking=self._device.type == "cuda")


def _fit_transform(response: Tensor) -> LogitTransform:
    """What the model does after its head, read from what it made of the ramp."""
    ramp, response = torch.tensor(_RAMP), response.detach().float().cpu().flatten()
    if response.shape == ramp.shape:
        is_capped = bool(response[-1] < 1.5 * response[-2])
        scale = float(f"{response[0] / ramp[0]:.6g}")
        transform = LogitTransform(scale, float(response[-1]) if is_capped else None)
        if torch.allclose(transform(ramp), response, rtol=1e-5, atol=0):
            return transform
    raise NotImplementedError("it transforms its logits by more than a scale and a soft cap")
