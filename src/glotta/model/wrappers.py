"""A language model inside a multimodal wrapper: which modules are its own, and which serve pictures and sound."""

import copy
import inspect

import torch
from torch import nn
from transformers import AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MULTIMODAL_LM_MAPPING

from glotta.errors import UserError
from glotta.tokenizer import quiet_transformers


def is_wrapper(config: PreTrainedConfig) -> bool:
    """Whether the config is that of a multimodal model around a language model."""
    is_composite = "text_config" in config.sub_configs and not config.is_encoder_decoder
    return is_composite and type(config) in MODEL_FOR_MULTIMODAL_LM_MAPPING


def continues_text(config: PreTrainedConfig) -> bool:
    """Whether this is a wrapper that needs no picture, and reads its text from left to right."""
    if not is_wrapper(config) or getattr(config.get_text_config(), "use_bidirectional_attention", None) in (
        True,
        "all",
    ):
        return False
    pixels = inspect.signature(MODEL_FOR_MULTIMODAL_LM_MAPPING[type(config)].forward).parameters.get("pixel_values")
    return pixels is None or pixels.default is None


def opens_as_text_model(config: PreTrainedConfig) -> bool:
    """Whether `AutoModelForCausalLM` opens this wrapper's language model alone, and leaves out the rest."""
    causal = MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None) if is_wrapper(config) else None
    return causal is not None and causal.config_class is type(config.get_text_config())


def text_config_of(config: PreTrainedConfig) -> PreTrainedConfig:
    """A copy of the language model's config, with what it takes from the wrapper's."""
    text = copy.deepcopy(config.get_text_config())
    text.name_or_path, text.dtype = config.name_or_path, text.dtype or config.dtype
    if quantization := getattr(config, "quantization_config", None):
        text.quantization_config = quantization
    return text


def separating_obstacle(config: PreTrainedConfig) -> str | None:
    """Why a wrapper's language model cannot be had alone, or None if it has a class of its own that generates."""
    if is_wrapper(config) and type(text := config.get_text_config()) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        return f"transformers runs a {text.model_type} only inside its wrapper, {config.model_type}"
    return None


def require_separable(config: PreTrainedConfig, name: str) -> None:
    if obstacle := separating_obstacle(config):
        raise UserError(f"{name}: {obstacle}.", "Export it whole, with --format hf and without --text-only.")


def backbone_path(model: nn.Module) -> str:
    """The name of the language model without its head: the innermost model that holds the token embedding."""
    embedding = model.get_input_embeddings()  # type: ignore[operator]
    models = ((path, module) for path, module in model.named_modules() if isinstance(module, PreTrainedModel))
    return [path for path, module in models if embedding in module.modules()][-1]


def towers_of(model: nn.Module) -> dict[str, nn.Module]:
    """A wrapper's encoders and projectors, by name: all that is neither the language model nor its head."""
    if not (isinstance(config := getattr(model, "config", None), PreTrainedConfig) and is_wrapper(config)):
        return {}
    language = {model.get_submodule(backbone_path(model)), model.get_output_embeddings()}  # type: ignore[operator]

    def beside(module: nn.Module, prefix: str) -> dict[str, nn.Module]:
        found = {}
        for name, child in module.named_children():
            if language.isdisjoint(child.modules()):
                found[prefix + name] = child
            elif child not in language:
                found |= beside(child, f"{prefix}{name}.")
        return found

    return beside(model, "")


def drop_encoders(model: nn.Module) -> None:
    """Frees the towers that text never passes through, unless they hold a part of an adapter.

    Projectors stay: they are small, and some wrappers call them on text too.
    """
    for path, tower in towers_of(model).items():
        if isinstance(tower, PreTrainedModel) and not any(weight.requires_grad for weight in tower.parameters()):
            model.set_submodule(path, nn.Module())


def language_model_of(wrapper: PreTrainedModel) -> PreTrainedModel:
    """The wrapper's language model in its own causal class. The two share their weights."""
    backbone, head = wrapper.get_submodule(backbone_path(wrapper)), wrapper.get_output_embeddings()
    config = text_config_of(wrapper.config)
    config.tie_word_embeddings = head.weight is backbone.get_input_embeddings().weight
    with torch.device("meta"), quiet_transformers():
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    model.set_submodule(backbone_path(model), backbone)
    model.set_output_embeddings(head)
    model.generation_config = wrapper.generation_config
    return model
