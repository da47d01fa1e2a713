"""Private attributes of transformers and peft."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from peft.tuners.trainable_tokens import TrainableTokensLayer
from torch import Tensor, nn
from transformers import GenerationConfig, PreTrainedConfig, PreTrainedModel

# A config's names for the kernels that its attention and its experts use.
KERNEL_SETTINGS = ("_attn_implementation", "_experts_implementation")


def attention_of(config: PreTrainedConfig) -> str:
    """The name of the attention implementation that the language model uses."""
    return config.get_text_config()._attn_implementation


def supports_sdpa(model: PreTrainedModel) -> bool:
    return model._supports_sdpa


def parts_kept_in_fp32(model: PreTrainedModel) -> Collection[str]:
    """Parts of the names of weights that the model needs in fp32, whatever type the others have."""
    return model._keep_in_fp32_modules_strict or ()


def initialize_only(model: PreTrainedModel, tensors: Iterable[Tensor], modules: Collection[nn.Module]) -> None:
    """Runs the model's own initialization in `modules`, and lets it write to `tensors` alone."""
    for tensor in (*model.parameters(), *model.buffers()):
        tensor._is_hf_initialized = True
    for tensor in tensors:
        tensor._is_hf_initialized = False  # type: ignore[attr-defined]
    for module in model.modules():
        module._is_hf_initialized = module not in modules
    model.initialize_weights()


def keep_as_saved(generation: GenerationConfig) -> None:
    """Marks a generation config as its own. Otherwise transformers rebuilds it from config.json when it loads."""
    generation._from_model_config = False


def wrap_checkpointing(layer: Any, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Replaces the function that checkpoints a layer's activations by `wrap` of it."""
    layer._gradient_checkpointing_func = wrap(layer._gradient_checkpointing_func)


def embedding_scale(layer: TrainableTokensLayer) -> Tensor | None:
    """The factor that the embedding under peft's trainable rows puts on its output, as Gemma's does."""
    return layer._get_embed_scale()
