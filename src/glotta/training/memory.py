"""How much memory a job takes on each device, from the model's shape alone. All figures are bytes."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import torch
from torch import nn

from glotta.kernels.devices import is_cuda_like
from glotta.kernels.head import chunk_size
from glotta.model.layers import layers_of
from glotta.model.loading import Model
from glotta.model.origin import Origin
from glotta.model.quantization import BYTES_PER_WEIGHT, quantizable
from glotta.parallel.hardware import DTYPES
from glotta.parallel.world import World
from glotta.recipe import Recipe, Train
from glotta.training.anatomy import Anatomy, Layer, anatomy_of
from glotta.training.workload import Load

# On a CPU, short-lived tensors leave holes between those that are kept, and malloc cannot give a hole back.
# As a share of all that the layers compute, whether or not checkpointing frees it.
_CPU_HEAP_SLACK = 0.25


@dataclass(frozen=True)
class Weights:
    """Of the whole model."""

    held: float
    trained: int  # a count, as are the next two
    trained_embeddings: int
    largest_layer: int
    converted: int  # what those weights take in the checkpoint that training holds in another form
    pins_checkpoint: bool  # some are used as they are stored, which keeps all of it mapped
    widened: int  # the fp32 copies that saving makes
    trained_matrices: int = 0  # a count, of the weights inside the layers


@dataclass(frozen=True)
class Footprint:
    recipe: Recipe
    world: World
    anatomy: Anatomy
    weights: Weights
    shards: int  # the devices that share one copy of whatever is sharded

    @classmethod
    def of(cls, recipe: Recipe, origin: Origin, skeleton: Model, world: World) -> "Footprint":
        return cls(recipe, world, anatomy_of(skeleton), _weigh(recipe, origin, skeleton), world.size)

    def needed(self, load: Load, *, accumulates: bool = True, has_stepped: bool = True) -> float:
        """The most that one process holds while it trains on such micro-batches, and while it saves the result."""
        weights, gradients, optimizer = self._state
        kept, head = self._activations(load), self._head(load)
        # Unless an earlier micro-batch has left them, gradients come as the activations go.
        has_gradients = accumulates or self.world.size > 1
        passes = gradients + kept + head if has_gradients else max(gradients, kept) + head
        update = gradients + optimizer + self._embedding_gradient
        saving = optimizer + self.weights.widened * self._is_cpu
        return weights + max(passes + optimizer * has_stepped + self._weight_copies, update, saving)

    def with_checkpoint(self, needed: float) -> float:
        """The pages of a memory-mapped checkpoint count as resident, though the system takes them back if it must."""
        if not self._is_cpu:
            return needed
        converted = self.weights.converted
        return needed + converted if self.weights.pins_checkpoint else max(needed, self._state[0] + converted)

    @property
    def _is_cpu(self) -> bool:
        return self.world.device.type == "cpu"

    @property
    def _itemsize(self) -> int:
        return DTYPES[self.recipe.train.precision].itemsize

    @property
    def _stage(self) -> int:
        """1 shards the optimizer's state, 2 the gradients too, and 3 the weights too."""
        train = self.recipe.train
        return train.deepspeed.stage if train.deepspeed else 3 if train.strategy == "fsdp" else 0

    @cached_property
    def _state(self) -> tuple[float, float, float]:
        """One process's part of the weights, the gradients and the optimizer's state."""
        train, weights = self.recipe.train, self.weights
        narrow = weights.trained - weights.trained_embeddings if train.optimizer.endswith("8bit") else 0
        with_one_moment = weights.trained_matrices if train.optimizer == "muon" else 0
        is_offloaded = bool(train.deepspeed and train.deepspeed.offload) and not self._is_cpu
        moments = 0 if is_offloaded else 2 * narrow + 8 * (weights.trained - narrow) - 4 * with_one_moment
        sharers = [self.shards if self._stage >= stage else 1 for stage in (3, 2, 1)]
        return weights.held / sharers[0], 4 * weights.trained / sharers[1], moments / sharers[2]

    @property
    def _embedding_gradient(self) -> int:
        """It is computed whole, beside the one that it is added to."""
        return 4 * self.anatomy.head.size * self.anatomy.head.trains

    @cached_property
    def _weight_copies(self) -> int:
        """Weights in the form that is multiplied: cast by autocast, dequantized, or gathered from their shards."""
        cast = self._itemsize * self.weights.trained * (self._itemsize < 4)
        matrices = (matrix.size for layer in self.anatomy.layers for matrix in layer.matrices)
        dequantized = 2 * 4 * max(matrices, default=0) * bool(self.recipe.model.quantize)
        gathered = 4 * (2 * self.weights.largest_layer + 2 * self.anatomy.head.size) * (self._stage == 3)
        return cast + dequantized + gathered

    def _head(self, load: Load) -> float:
        head = self.anatomy.head
        rows = min(load.targets, chunk_size(head.outputs, self.world.device))
        if self._is_cpu:  # it takes the softmax in small parts
            return rows * head.outputs * 4 + self._embedding_gradient
        chunks = 1 if rows == load.targets else 2  # one is computed while the last is still held
        return rows * head.outputs * (4 * chunks + self._itemsize % 4) + self._embedding_gradient

    def _activations(self, load: Load) -> float:
        scores = load.pairs * self._kept_per_pair
        layers = [load.tokens * per_token + scores for per_token in self._kept_per_token]
        if self.recipe.train.activation_checkpointing is True:
            kept = len(layers) * load.tokens * 4 * self.anatomy.hidden + max(layers, default=0)
        else:
            kept = sum(layers)
        kept += max(layers, default=0)  # the gradients that flow through one layer
        return kept + _CPU_HEAP_SLACK * sum(layers) * self._is_cpu

    @cached_property
    def _kept_per_token(self) -> list[int]:
        return [self._kept_by(layer) for layer in self.anatomy.backward_layers]

    def _kept_by(self, layer: Layer) -> int:
        """What a layer keeps of one token for the backward pass."""
        hidden, size, matrices = self.anatomy.hidden, self._itemsize, layer.matrices
        mask = size if self._is_cpu else 1  # of dropout
        inner = max((matrix.uses * matrix.inputs for matrix in matrices), default=0)
        # Every product is kept by what follows it: attention, an activation function, a gate or a norm.
        values = sum(matrix.uses * (matrix.outputs + matrix.rank) for matrix in matrices)
        is_gated = sum(matrix.uses * matrix.outputs for matrix in matrices if matrix.outputs >= inner) >= 2 * inner
        values += self.anatomy.attention_width + inner * (layer.activation_copies + is_gated)
        # A matrix that learns keeps its input. Neighbours share theirs, unless each has cast or dropped its own.
        learners = [matrix for matrix in matrices if matrix.trains or matrix.rank]
        trains = any(matrix.trains for matrix in matrices)
        casts = size < 4 and (trains or bool(self.recipe.model.quantize))
        dropped = sum(matrix.inputs for matrix in learners if matrix.drops_input)
        inputs = [matrix.uses * matrix.inputs for matrix in learners]
        values += sum(inputs) if casts or dropped else sum(width for width, _ in groupby(inputs)) + 2 * hidden
        norms = 2 * hidden * (4 - size + 4 * trains)  # they work in fp32, and keep their result too if they learn
        return size * values + norms + mask * (dropped + layer.dropouts * hidden)

    @property
    def _kept_per_pair(self) -> int:
        """A fused attention kernel keeps no scores. On a CPU, there is none with dropout."""
        anatomy = self.anatomy
        drops = anatomy.drops_attention and self.recipe.train.objective != "dpo"
        if anatomy.has_plain_attention or (drops and self._is_cpu):
            return 4 * anatomy.heads * (3 if drops else 2)
        return 0


def compiles_head(train: Train, device: torch.device) -> bool:
    return is_cuda_like(device) and DTYPES[train.precision].itemsize == 2


def _weigh(recipe: Recipe, origin: Origin, skeleton: Model) -> Weights:
    layers, kind = layers_of(skeleton), recipe.model.quantize
    packed = {id(linear.weight) for layer in layers for linear in quantizable(layer).values()} if kind else set()
    weights = list(skeleton.parameters())
    embeddings = {module.weight for module in skeleton.modules() if isinstance(module, nn.Embedding)}
    stored = origin.config.dtype or torch.float32
    loaded = [weight for name, weight in skeleton.named_parameters() if recipe.model.base and "lora_" not in name]
    converted = [weight for weight in loaded if id(weight) in packed or weight.dtype != stored]
    return Weights(
        held=sum(w.numel() * (BYTES_PER_WEIGHT[kind] if kind and id(w) in packed else w.itemsize) for w in weights),
        trained=sum(weight.numel() for weight in weights if weight.requires_grad),
        trained_embeddings=sum(weight.numel() for weight in embeddings if weight.requires_grad),
        largest_layer=max((sum(weight.numel() for weight in layer.parameters()) for layer in layers), default=0),
        converted=stored.itemsize * sum(weight.numel() for weight in converted),
        pins_checkpoint=len(converted) < len(loaded),
        widened=0 if recipe.lora else sum(4 * weight.numel() for weight in weights if weight.itemsize < 4),
        trained_matrices=sum(
            w.numel() for layer in layers for w in layer.parameters() if w.requires_grad and w.ndim > 1
        ),
    )
