"""Estimates the activation memory of a micro-batch from the model's shape. Figures are bytes."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import torch

from glotta.fastpath import KEPT_KEYS, kernels_for
from glotta.kernels import chunk_size, has_flash_attention, is_cuda_like, kept_probabilities, padded_vocabulary
from glotta.parallel import StrategySpec
from glotta.planning.estimates.layer_costs import Layer, ModelCosts
from glotta.planning.estimates.workload import Load

# On a CPU, short-lived tensors leave holes between those that are kept, and malloc cannot give a hole back.
# As a share of all that the layers compute, whether or not checkpointing frees it.
_CPU_HEAP_SLACK = 0.25


@dataclass(frozen=True)
class Activations:
    strategy: StrategySpec
    device: torch.device
    costs: ModelCosts

    def kept(self, load: Load) -> float:
        """The bytes held for the backward pass when the forward pass ends."""
        layers = self._layers(load)
        slack = _CPU_HEAP_SLACK * sum(layers) if self.is_cpu else 0
        if self.strategy.activation_checkpointing:
            return len(layers) * load.tokens * self.costs.hidden * self.costs.stream_itemsize + slack
        return sum(layers) + slack

    def working(self, load: Load) -> float:
        """The peak temporary bytes on top of `kept`: in the head, or in one layer."""
        layer, head = max(self._layers(load), default=0), self._head(load)
        recomputed = layer if self.strategy.activation_checkpointing else 0
        if not is_cuda_like(self.device):  # what the one frees seldom fits the other
            return head + recomputed + layer
        gradients = max(load.tokens * self._gradients_per_token, self._attention(load))
        return max(head, recomputed + gradients + (self.head_gradient if self.costs.is_tied else 0))

    @property
    def is_cpu(self) -> bool:
        return self.device.type == "cpu" and not is_cuda_like(self.device)

    @property
    def head_gradient(self) -> int:
        """The bytes of the head's or embedding's new gradient, which exists whole beside the accumulated one."""
        return 4 * self.costs.head.size if self.costs.head.trains else 0

    @property
    def _itemsize(self) -> int:
        return self.strategy.dtype.itemsize

    def _head(self, load: Load) -> float:
        head, size = self.costs.head, self._itemsize

        def logits(*, compiled: bool) -> float:
            chunks = math.ceil(load.targets / chunk_size(head.outputs, self.device, compiled=compiled))
            return load.targets / max(chunks, 1) * head.outputs

        if self.is_cpu:  # it takes the softmax in small parts
            return 4 * logits(compiled=False) + self.head_gradient
        # In half precision the loss is compiled if it can be, and otherwise has a copy in fp32.
        chunk = 4 * logits(compiled=False) if size == 4 else max(2 * logits(compiled=True), 6 * logits(compiled=False))
        is_padded = padded_vocabulary(head.outputs, self.device) > head.outputs
        copy = size * head.size if is_padded or head.trains else 0  # a padded head, or a chunk's part of the gradient
        states = (load.tokens * size + load.targets * (2 * size + 4)) * head.inputs
        return chunk + self.head_gradient + copy + states

    def _layers(self, load: Load) -> list[float]:
        """The bytes that each layer keeps, for the layers that the backward pass goes through."""
        is_recomputed = is_cuda_like(self.device) and (not self._has_flash or load.keys > KEPT_KEYS * load.tokens)
        is_tiled = "blocked" in kernels_for(self.device, self.strategy.dtype, int(load.longest))
        shared = (
            0 if is_recomputed or is_tiled else (load.keys - load.tokens) * 2 * self.costs.key_width * self._itemsize
        )
        scores = load.pairs * self._kept_per_pair
        if is_tiled and load.pairs:
            length = load.pairs / load.tokens
            probabilities = load.tokens / length * kept_probabilities(length, self.strategy.dtype)
            scores += self._itemsize * self.costs.heads * probabilities
        return [load.tokens * per_token + shared + scores for per_token in self._kept_per_token]

    @cached_property
    def _has_flash(self) -> bool:
        is_plain_softmax = not (self.costs.caps_attention or self.costs.has_sinks)
        return self._itemsize == 2 and has_flash_attention(self.device) and is_plain_softmax

    def _attention(self, load: Load) -> float:
        """The temporary bytes of one layer's attention on a GPU.

        They are the keys gathered for each sequence, and a gradient for each query head.
        """
        costs, size = self.costs, self._itemsize
        is_grouped = costs.key_width < costs.attention_width
        gathered = 2 * size * load.keys * (2 * costs.key_width + (costs.attention_width if is_grouped else 0))
        if self._has_flash:
            return gathered
        per_cell = size + (costs.heads * 14 if costs.caps_attention else 0)  # a mask, and scores in several forms
        return 1.5 * gathered + load.tokens * (load.longest * per_cell + 6 * size * costs.attention_width)

    @cached_property
    def _gradients_per_token(self) -> int:
        """The bytes per token of the feed-forward's widest gradients.

        peft's own LoRA has its input and its result in fp32.
        """
        matrices = [matrix for layer in self.costs.backward_layers for matrix in layer.matrices]
        is_unfused = not self.strategy.can_fuse_lora and any(matrix.rank for matrix in matrices)
        return max((matrix.uses * matrix.inputs for matrix in matrices), default=0) * (
            8 if is_unfused else 2 * self._itemsize
        )

    @cached_property
    def _kept_per_token(self) -> list[int]:
        return [self._kept_by(layer) for layer in self.costs.backward_layers]

    def _kept_by(self, layer: Layer) -> int:
        """The bytes per token that a layer keeps for the backward pass."""
        hidden, size, matrices = self.costs.hidden, self._itemsize, layer.matrices
        inner = max((matrix.uses * matrix.inputs for matrix in matrices), default=0)
        # Every product is kept by attention, an activation function or a gate, but the two that join the stream.
        values = sum(matrix.uses * (matrix.outputs + matrix.rank) for matrix in matrices) - 2 * hidden
        is_gated = sum(matrix.uses * matrix.outputs for matrix in matrices if matrix.outputs >= inner) >= 2 * inner
        values += self.costs.attention_width + inner * (layer.activation_copies + (1 if is_gated else 0))
        # A matrix that learns keeps its input. Neighbours share theirs, unless each has cast or dropped its own.
        learners = [matrix for matrix in matrices if matrix.trains or matrix.rank]
        trains = any(matrix.trains for matrix in matrices)
        is_fused = self.strategy.can_fuse_lora
        casts = size < 4 and (trains or (self.costs.is_quantized and not is_fused))
        masked = sum(matrix.inputs for matrix in learners if matrix.drops_input)
        dropped = 0 if is_fused else masked
        bits = masked if is_fused and self.is_cpu else 0
        inputs = [matrix.uses * matrix.inputs for matrix in learners]
        values += sum(inputs) if casts or dropped else sum(width for width, _ in groupby(inputs)) + 2 * hidden
        if is_cuda_like(self.device) and learners and (is_fused or not (dropped or self.costs.is_quantized)):
            values -= self.costs.attention_width  # there, attention's output is itself the next matrix's input
        # A fused norm keeps its input. Another keeps that in fp32, and its result too if it learns.
        norms = layer.norm_width * (self.costs.stream_itemsize if layer.has_fused_norms else 8 if trains else 4)
        masks = (dropped + layer.dropouts * hidden) * (size if self.is_cpu else 1) + bits // 8
        return size * values + norms + masks

    @property
    def _kept_per_pair(self) -> int:
        """The bytes of attention scores kept per pair of positions: none in a fused kernel, which a CPU may lack."""
        costs, drops = self.costs, self.costs.drops_attention
        is_plain = costs.has_plain_attention or (not is_cuda_like(self.device) and (drops or costs.caps_attention))
        return 4 * costs.heads * (3 if drops else 2) if is_plain else 0
