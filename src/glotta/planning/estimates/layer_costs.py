"""What one token costs in a model's layers, read from the shapes of its modules and not from its name."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from glotta.fastpath import fusable_norms, mixers_of
from glotta.internals import huggingface
from glotta.model import Model, ModelSpec, layers_of, unwrapped

_ACTIVATION_MODULES = ("transformers.activations", "torch.nn.modules.activation")


@dataclass(frozen=True)
class Matrix:
    """The shape of one weight matrix, and how it is trained."""

    inputs: int
    outputs: int
    trains: bool
    uses: int = 1  # by each token: several for a stack of experts
    rank: int = 0  # of its adapter
    drops_input: bool = False  # on the way to its adapter

    @property
    def size(self) -> int:
        return self.inputs * self.outputs


@dataclass(frozen=True)
class Layer:
    """The parts of one repeated layer that cost memory or time."""

    matrices: list[Matrix]
    activation_copies: int  # how many tensors the activation function keeps, beside its input
    dropouts: int
    norm_width: int  # of all its norms' inputs together
    has_fused_norms: bool

    @property
    def learns(self) -> bool:
        return any(matrix.trains or matrix.rank for matrix in self.matrices)


@dataclass(frozen=True)
class ModelCosts:
    """The facts about a model's shape that the memory and time estimates use."""

    layers: list[Layer]
    backward_layers: list[Layer]  # the backward pass ends at the first weight that learns
    head: Matrix
    hidden: int
    heads: int
    attention_width: int
    key_width: int
    drops_attention: bool
    caps_attention: bool
    has_sinks: bool
    has_mixers: bool  # recurrent layers, or convolutions over time
    has_plain_attention: bool  # the model takes no fused kernel
    is_tied: bool
    stream_itemsize: int  # of the residual stream, which has the embedding's type
    is_quantized: bool  # by glotta, as it loads

    @property
    def matrices(self) -> list[Matrix]:
        return [matrix for layer in self.layers for matrix in layer.matrices]

    def can_share_prefixes(self, *, in_pairs: bool) -> bool:
        """Whether the probe will admit shared prefixes, as far as the model's shape tells."""
        drops = self.drops_attention or any(layer.dropouts for layer in self.layers)
        drops = drops or any(matrix.drops_input for matrix in self.matrices)
        return not ((drops and in_pairs) or self.has_mixers or self.has_plain_attention)


def costs_of(skeleton: Model, spec: ModelSpec) -> ModelCosts:
    base = unwrapped(skeleton)
    config = base.config.get_text_config()
    settings, heads = config.to_dict(), getattr(config, "num_attention_heads", 0)
    head_size = heads and (settings.get("head_dim") or config.hidden_size // heads)
    attention_width, key_width = heads * head_size, (settings.get("num_key_value_heads") or heads) * head_size
    # A norm as wide as one head takes all the queries, or all the keys.
    widths, fused = {head_size: (attention_width + key_width) // 2}, set(fusable_norms(skeleton))
    experts_per_token = getattr(config, "num_experts_per_tok", None) or settings.get("top_k_experts") or 0
    layers = [_layer(layer, experts_per_token, widths, fused) for layer in layers_of(skeleton)]
    embedding_trains = any(weight.requires_grad for weight in base.get_input_embeddings().parameters())
    first = 0 if embedding_trains else next((n for n, layer in enumerate(layers) if layer.learns), len(layers))
    embedding, head = (_table(module) for module in (base.get_input_embeddings(), base.get_output_embeddings()))
    attention_dropouts = [rate for key, rate in settings.items() if key.startswith("att") and "drop" in key]
    caps_attention = bool(settings.get("attn_logit_softcapping"))
    has_sinks = any(name.endswith(".sinks") for name, _ in base.named_parameters())
    return ModelCosts(
        layers,
        layers[first:],
        Matrix(head.shape[1], len(head), head.requires_grad),
        config.hidden_size,
        heads,
        attention_width,
        key_width,
        drops_attention=spec.keeps_dropout and any(attention_dropouts),
        caps_attention=caps_attention,
        has_sinks=has_sinks,
        has_mixers=bool(mixers_of(skeleton)),
        # A cap or a sink rules out only the model's own fused attention.
        has_plain_attention=not (huggingface.supports_sdpa(base) or caps_attention or has_sinks),
        is_tied=bool(settings.get("tie_word_embeddings")),
        stream_itemsize=embedding.itemsize,
        is_quantized=spec.quantize is not None,
    )


def _table(module: Any) -> Tensor:
    """An embedding's or a head's matrix, without the few rows that train beside an adapter."""
    return module.token_adapter.base_layer.weight if hasattr(module, "token_adapter") else module.weight


def _layer(layer: nn.Module, experts_per_token: int, norm_widths: dict[int, int], fused: set[nn.Module]) -> Layer:
    parts: list[Any] = list(_parts(layer))
    activations = [part for part in parts if type(part).__module__ in _ACTIVATION_MODULES]
    norms = [part for part in parts if "Norm" in type(part).__name__ and getattr(part, "weight", None) is not None]
    return Layer(
        [matrix for part in parts for matrix in _matrices(part, experts_per_token)],
        max((_copies_kept(part) for part in activations if not any(True for _ in part.parameters())), default=0),
        sum(isinstance(part, nn.Dropout) and part.p > 0 for part in parts),
        sum(norm_widths.get(norm.weight.numel(), norm.weight.numel()) for norm in norms),
        has_fused_norms=all(norm in fused or isinstance(norm, nn.LayerNorm) for norm in norms),
    )


def _parts(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the module and its descendants, without descending into one that has an adapter."""
    yield module
    for child in () if isinstance(module, BaseTunerLayer) else module.children():
        yield from _parts(child)


def _matrices(module: Any, experts_per_token: int) -> Iterator[Matrix]:
    rank, drops = 0, False
    if isinstance(module, BaseTunerLayer):
        rank = sum(getattr(module, "r", {}).values())
        drops = any(isinstance(part, nn.Dropout) for part in module.modules())
        module = module.get_base_layer()
    for weight in module.parameters(recurse=False):
        is_experts = weight.ndim == 3 and experts_per_token > 0 and not isinstance(module, nn.Conv1d)
        if weight.ndim == 2 or is_experts:
            outputs, inputs = weight.shape[::-1] if isinstance(module, Conv1D) else weight.shape[-2:]
            yield Matrix(inputs, outputs, weight.requires_grad, experts_per_token if is_experts else 1, rank, drops)


def _copies_kept(activation: nn.Module) -> int:
    """How many tensors an activation saves for the backward pass: none if it is fused, several if it is a formula."""
    given, kept = torch.ones(2, 2, requires_grad=True).clone(), set()

    def note(tensor: Tensor) -> Tensor:
        if tensor.shape == given.shape and tensor.data_ptr() != given.data_ptr():
            kept.add(tensor.data_ptr())
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        activation(given)
    return len(kept)
