"""How much memory a job takes on each device, from the model's shape alone. All figures are bytes."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import nn

from glotta.model import BYTES_PER_WEIGHT, Model, ModelSpec, layers_of, quantizable
from glotta.optim import OptimizerSpec
from glotta.parallel import StrategySpec
from glotta.planning.estimates.activations import Activations
from glotta.planning.estimates.layer_costs import ModelCosts
from glotta.planning.estimates.workload import Load


@dataclass(frozen=True)
class Weights:
    """The sizes of the whole model's weights."""

    held: float
    has_lora: bool
    total: int  # a count, as are the next three
    trained: int
    trained_embeddings: int
    largest_layer: int
    converted: int  # what those weights take in the checkpoint that training holds in another form
    pins_checkpoint: bool  # some are used as they are stored, which keeps all of it mapped
    widened: int  # the fp32 copies that saving makes
    trained_matrices: int  # a count, of the weights inside the layers


@dataclass(frozen=True)
class Footprint:
    """The memory of one job, for any size of micro-batch."""

    costs: ModelCosts
    weights: Weights
    optimizer: OptimizerSpec
    strategy: StrategySpec
    device: torch.device
    processes: int

    def needed(self, load: Load, *, accumulates: bool = True, has_stepped: bool = True) -> float:
        """One process's peak bytes while it trains on micro-batches of size `load`, and while it saves the result."""
        weights, gradients, optimizer = self._state
        kept, working = self._activations.kept(load), self._activations.working(load)
        # Unless an earlier micro-batch has left them, gradients come as the activations go.
        has_gradients = accumulates or self.processes > 1
        passes = (gradients + kept if has_gradients else max(gradients, kept)) + working
        if self.strategy.name == "fsdp":  # before a pass, the tables arrive in a buffer of their size
            passes = max(passes, gradients + self._tables)
        update = gradients + optimizer + self._activations.head_gradient
        saving = optimizer + (self.weights.widened if self.is_cpu else 0)
        return weights + max(passes + (optimizer if has_stepped else 0) + self._weight_copies, update, saving)

    def with_checkpoint(self, needed: float) -> float:
        """`needed` with the pages of a memory-mapped checkpoint, which count as resident though they can be dropped."""
        if not self.is_cpu:
            return needed
        converted = self.weights.converted
        return needed + converted if self.weights.pins_checkpoint else max(needed, self._state[0] + converted)

    @property
    def is_cpu(self) -> bool:
        return self._activations.is_cpu

    @cached_property
    def _activations(self) -> Activations:
        return Activations(self.strategy, self.device, self.costs)

    @property
    def _itemsize(self) -> int:
        return self.strategy.dtype.itemsize

    @cached_property
    def _state(self) -> tuple[float, float, float]:
        """One process's bytes of weights, of gradients and of optimizer state."""
        strategy, weights = self.strategy, self.weights
        narrow = weights.trained - weights.trained_embeddings if self.optimizer.is_8bit else 0
        with_one_moment = weights.trained_matrices if self.optimizer.name == "muon" else 0
        is_offloaded = bool(strategy.deepspeed and strategy.deepspeed.offload) and not self.is_cpu
        moments = 0 if is_offloaded else 2 * narrow + 8 * (weights.trained - narrow) - 4 * with_one_moment
        sharers = [strategy.shards if strategy.stage >= stage else 1 for stage in (3, 2, 1)]
        return weights.held / sharers[0], 4 * weights.trained / sharers[1], moments / sharers[2]

    @cached_property
    def _weight_copies(self) -> int:
        """The bytes of temporary copies of weights: cast by autocast, dequantized, or gathered from their shards."""
        largest = max((matrix.size for matrix in self.costs.matrices), default=0)
        dequantized = (8 if self.is_cpu else self._itemsize) * largest if self.costs.is_quantized else 0
        cast = self._itemsize * self.weights.trained if self._itemsize < 4 else 0
        return dequantized + (self._gathered if self.strategy.stage == 3 else cast)

    @property
    def _gathered(self) -> int:
        """The bytes that are gathered at once: embedding and head, a layer, the next one's buffer, and a gradient."""
        head, layer, size = self.costs.head, self.weights.largest_layer, self._itemsize
        if self.strategy.deepspeed:
            return 4 * (2 * layer + 2 * head.size)
        return (
            self._tables
            + (2 * size * head.size if head.trains else 0)
            + size * layer * (2 if self.weights.has_lora else 3)
        )

    @property
    def _tables(self) -> int:
        """The bytes of the embedding and the head."""
        return self.costs.head.size * self.costs.stream_itemsize * (1 if self.costs.is_tied else 2)


def weigh(skeleton: Model, spec: ModelSpec) -> Weights:
    """Count the weights of a model on the meta device, and their bytes."""
    layers, kind = layers_of(skeleton), spec.quantize
    packed = {id(linear.weight) for layer in layers for linear in quantizable(layer).values()} if kind else set()
    weights = list(skeleton.parameters())
    embeddings = {module.weight for module in skeleton.modules() if isinstance(module, nn.Embedding)}
    stored = spec.config.dtype or torch.float32
    loaded = [weight for name, weight in skeleton.named_parameters() if spec.base and "lora_" not in name]
    converted = [weight for weight in loaded if id(weight) in packed or weight.dtype != stored]
    return Weights(
        held=sum(w.numel() * (BYTES_PER_WEIGHT[kind] if kind and id(w) in packed else w.itemsize) for w in weights),
        has_lora=spec.lora is not None,
        total=sum(weight.numel() for weight in weights),
        trained=sum(weight.numel() for weight in weights if weight.requires_grad),
        trained_embeddings=sum(weight.numel() for weight in embeddings if weight.requires_grad),
        largest_layer=max((sum(weight.numel() for weight in layer.parameters()) for layer in layers), default=0),
        converted=stored.itemsize * sum(weight.numel() for weight in converted),
        pins_checkpoint=len(converted) < len(loaded),
        widened=0 if spec.lora else sum(4 * weight.numel() for weight in weights if weight.itemsize < 4),
        trained_matrices=sum(
            w.numel() for layer in layers for w in layer.parameters() if w.requires_grad and w.ndim > 1
        ),
    )
