"""Computes the loss of segments' targets, on a fast path or the plain one."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from glotta.data import NO_LOSS, Segment, lay_out
from glotta.fastpath.casting import set_autocast_experts
from glotta.fastpath.fusing import set_backend, set_fused_norms
from glotta.fastpath.last_layer import AtTargets, set_at_targets
from glotta.fastpath.lora import set_fused_lora
from glotta.fastpath.packing import Kernel, Packing
from glotta.fastpath.recurrent import set_each_sequence
from glotta.fastpath.soft_labels import soft_labels_of
from glotta.fastpath.temperature import set_own_temperature
from glotta.fastpath.token_rows import set_rows_apart, weights_of
from glotta.hardware import to_device
from glotta.internals import huggingface
from glotta.kernels import BACKENDS, Labels, LogitTransform, chunk_size, chunked_head_losses, plain_losses
from glotta.model import Model, is_wrapper, unwrapped
from glotta.tokenizer import quiet_transformers

# Shown to the model as its head's output. The ends are far out, because a soft cap leaves small logits as they are.
_RAMP = (2.0**-12, 1.0, -7.0, 60.0, -500.0, 2.0**19, 2.0**20)


@dataclass(frozen=True)
class ComputePath:
    """One way to compute the loss: the batch layout, the attention, the output head and the optional kernels."""

    layout: Literal["packed", "padded", "alone"]  # end to end in one row; a row each; a forward pass each
    attention: str  # an implementation that transformers knows by this name
    head: Literal["chunked", "plain"]
    fused_lora: bool = False
    fused_norms: bool = False
    compiled_head: bool = False
    autocast_experts: bool = False
    rows_apart: bool = False
    matmul: str = "default"
    # The rest are for the packed layout.
    kernel: Kernel = "sdpa"
    mixers_apart: bool = False
    shares_prefixes: bool = False
    trims_last_layer: bool = False

    def __str__(self) -> str:
        layout = {
            "packed": "packed micro-batches without padding, attention inside each example",
            "padded": "length-sorted padded micro-batches",
            "alone": "one example at a time",
        }[self.layout]
        head = "the output head at targets only, in chunks" if self.head == "chunked" else "the plain output head"
        extras = {
            "a compiled loss": self.compiled_head,
            "experts in half precision": self.autocast_experts,
            "fused LoRA": self.fused_lora,
            "trained token rows apart from their tables": self.rows_apart,
            "fused norms": self.fused_norms,
            "products by oneDNN": self.matmul == "onednn",
            f"{self.kernel} attention": self.kernel != "sdpa",
            "recurrent layers inside each example": self.mixers_apart,
            "shared prefixes once": self.shares_prefixes,
            "the last feed-forward at targets only": self.trims_last_layer,
        }
        return "; ".join([layout, head, *(name for name, is_on in extras.items() if is_on)])


class Scorer(nn.Module):
    """Computes token losses through the model's own forward pass, on the current `ComputePath`.

    A segment's label at a position is what to predict *from* that position.
    """

    def __init__(self, model: Model, device: torch.device, autocast: torch.dtype | None, pad_id: int = 0) -> None:
        super().__init__()
        self.model, self.autocast, self._pad_id = model, autocast, pad_id
        base = unwrapped(model)
        self.own_attention: str = huggingface.attention_of(base.config)
        self.path = ComputePath("alone", self.own_attention, "plain")
        self.device = device
        self._options = {"use_cache": False} if _has_cache(base) else {}
        self.transform: LogitTransform | None = None
        self._at_targets: list[AtTargets] = []  # in a list, which keeps it from becoming a child of this module too
        self.has_router_loss = False  # known after the first pass

    def balance_experts(self) -> None:
        """Request the router's load-balancing loss in each pass. Set in the config, it would affect inference too."""
        self._options["output_router_logits"] = True

    def take(self, path: ComputePath) -> bool:
        """Switch to `path`. Returns False if the model cannot use the path's attention implementation."""
        base = unwrapped(self.model)
        if huggingface.attention_of(base.config) != path.attention:
            of_text = {"": path.attention, "text_config": path.attention}  # towers keep their own
            with quiet_transformers():
                base.set_attn_implementation(of_text if is_wrapper(base.config) else path.attention)
        set_fused_lora(self.model, path.fused_lora, path.matmul)
        set_fused_norms(self.model, path.fused_norms)
        set_autocast_experts(self.model, path.autocast_experts)
        set_rows_apart(self.model, path.rows_apart)
        set_each_sequence(self.model, path.mixers_apart)
        set_own_temperature(self.model, path.layout == "packed")
        set_backend(self.model, path.matmul)
        self._at_targets = set_at_targets(self.model, path.trims_last_layer)
        self.path = path
        return huggingface.attention_of(base.config) == path.attention

    def forward(self, segments: Sequence[Segment], *, summed: bool) -> Tensor:
        """The loss of each target, in order. With `summed`, their sum and a router's loss if the model has one."""
        if self.path.layout == "alone" and len(segments) > 1:
            parts = [self.forward([segment], summed=summed) for segment in segments]
            return torch.stack(parts).sum() if summed else torch.cat(parts)

        inputs, targets = self._inputs(segments)
        labels_T = soft_labels_of(segments, self._send) or self._send(
            np.concatenate([each.labels[each.labels != NO_LOSS] for each in segments])
        )
        with self._autocast():
            if self.path.head == "chunked":
                output, rows = self._head_input(inputs, targets)
                losses = self._chunked_losses(rows, labels_T.to(rows.device), summed=summed)
            else:
                output, logits = self._logits(inputs, targets)
                losses = plain_losses(logits, labels_T.to(logits.device))
                losses = losses.sum() if summed else losses
        self.has_router_loss = getattr(output, "aux_loss", None) is not None
        if summed and self.training and self.has_router_loss:
            config = self.model.config.get_text_config()
            coefficient = getattr(config, "router_aux_loss_coef", getattr(config, "aux_loss_coef", 0.0))
            losses = losses + coefficient * output.aux_loss * len(targets)
        return losses.to(self.device)

    def logits_at_targets(self, segments: Sequence[Segment]) -> Iterator[Tensor]:
        """The logits of the targets in order, in fp32, some rows at a time. For a model that is not sharded."""
        if self.path.layout == "alone" and len(segments) > 1:
            yield from (logits for segment in segments for logits in self.logits_at_targets([segment]))
            return
        with self._autocast():
            is_plain = self.path.head == "plain"
            _, rows = (self._logits if is_plain else self._head_input)(*self._inputs(segments))
        head = self.model.get_output_embeddings()
        for chunk in rows.split(chunk_size(len(head.weight), self.device)):
            with self._autocast():
                logits = chunk if is_plain or not self.transform else self.transform(head(chunk).float())
            yield logits

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.autocast, enabled=self.autocast is not None)

    def _inputs(self, segments: Sequence[Segment]) -> tuple[dict[str, Any], Tensor]:
        """The model's inputs, and where among them each target is predicted."""
        inputs, places = self._packed(segments) if self.path.layout == "packed" else self._padded(segments)
        positions = places[np.concatenate([segment.labels for segment in segments]) != NO_LOSS]
        for feed_forward in self._at_targets:
            feed_forward.rows = self._send(np.unique(positions))
        return inputs, self._send(positions)

    def _logits(self, inputs: dict[str, Any], targets: Tensor) -> tuple[Any, Tensor]:
        output = self.model(**inputs, **self._options)
        return output, output.logits.flatten(0, 1)[targets.to(output.logits.device)].float()

    def _send(self, array: np.ndarray, dtype: torch.dtype = torch.int64) -> Tensor:
        return to_device(array, self.device, dtype)

    def _packed(self, segments: Sequence[Segment]) -> tuple[dict[str, Any], np.ndarray]:
        """The model's inputs, and where among them each token of the segments lies."""
        row = lay_out(segments, share=self.path.shares_prefixes)
        keys = [row.places[index] for index in row.order]
        inputs = {
            "input_ids": self._send(row.tokens)[None],
            "position_ids": self._send(row.positions)[None],
            # Without one, transformers looks for the sequences in the positions, and waits for a GPU to answer.
            "attention_mask": torch.ones(1, len(row.tokens), dtype=torch.int64, device=self.device),
            "packing": Packing(row.own_lengths, keys, self.path.kernel, self._send),
        }
        return inputs, np.concatenate(row.places)

    def _padded(self, segments: Sequence[Segment]) -> tuple[dict[str, Any], np.ndarray]:
        lengths = np.array([len(segment) for segment in segments])
        is_real = np.arange(lengths.max()) < lengths[:, None]
        tokens = np.full(is_real.shape, self._pad_id)
        tokens[is_real] = np.concatenate([segment.tokens for segment in segments])
        return {"input_ids": self._send(tokens), "attention_mask": self._send(is_real)}, np.flatnonzero(is_real)

    def _head_input(self, inputs: dict[str, Any], targets: Tensor) -> tuple[Any, Tensor]:
        """Run the model without its head, and return its output and what the head would read at the targets.

        A hook captures the head's input and leaves the head itself no rows, so no architecture needs special code.
        """
        head, hidden = self.model.get_output_embeddings(), []

        def divert(module: nn.Module, arguments: tuple[Tensor, ...]) -> Tensor:
            hidden.append(arguments[0].flatten(0, 1))
            return arguments[0][:, :0]

        with ExitStack() as hooks:
            hooks.enter_context(head.register_forward_pre_hook(divert))
            if self.transform is None:
                hooks.enter_context(head.register_forward_hook(lambda *_: torch.tensor([[_RAMP]], device=self.device)))
            output = self.model(**inputs, **self._options)
        self.transform = self.transform or _fit_transform(output.logits)
        (rows,) = hidden
        return output, rows.index_select(0, targets.to(rows.device))

    def _chunked_losses(self, rows: Tensor, labels: Labels, *, summed: bool) -> Tensor:
        assert self.transform
        head = self.model.get_output_embeddings()
        (weight, trained_rows), bias = weights_of(head), getattr(head, "bias", None)
        kernel = partial(chunked_head_losses, multiply=BACKENDS[self.path.matmul], compiled=self.path.compiled_head)
        return kernel(rows, weight, bias, labels, self.transform, summed=summed, trained_rows=trained_rows)


def _has_cache(model: PreTrainedModel) -> bool:
    """Whether the model takes `use_cache`. Some only pass it on, among their other keyword arguments."""
    parameters = inspect.signature(model.forward).parameters
    passes_on = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return "use_cache" in parameters or (passes_on and hasattr(model.config.get_text_config(), "use_cache"))


def _fit_transform(response: Tensor) -> LogitTransform:
    """Infer the scale and soft cap that the model applies to its logits, from its response to `_RAMP`."""
    ramp, response = torch.tensor(_RAMP), response.detach().float().cpu().flatten()
    if response.shape == ramp.shape:
        is_capped = bool(response[-1] < 1.5 * response[-2])
        scale = float(f"{response[0] / ramp[0]:.6g}")
        transform = LogitTransform(scale, float(response[-1]) if is_capped else None)
        if torch.allclose(transform(ramp), response, rtol=1e-5, atol=0):
            return transform
    raise NotImplementedError("it transforms its logits by more than a scale and a soft cap")
