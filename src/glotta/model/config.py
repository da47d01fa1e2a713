"""A model's configuration, which is known without loading any weights."""

import copy
import inspect
from typing import Any, Literal

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForMultimodalLM,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING
from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING

from glotta.console import say_once
from glotta.errors import UserError, first_line
from glotta.internals import huggingface
from glotta.model.wrappers import continues_text, is_wrapper
from glotta.runs import ModelFiles, hub, opening
from glotta.tokenizer import quiet_transformers

Task = Literal["causal", "masked"]

_IN_PYTORCH = (None, "eager", "sdpa", "flex_attention", "batched_mm", "grouped_mm")


def load_config(files: ModelFiles, *, trust_remote_code: bool) -> PreTrainedConfig:
    name = files.full_model.name
    try:
        with opening(files.full_model.location, trust_remote_code=trust_remote_code) as location, quiet_transformers():
            config = AutoConfig.from_pretrained(**location, trust_remote_code=trust_remote_code)
    except UserError:
        raise
    except Exception as error:  # each config class validates in its own way
        if "trust_remote_code" in str(error):
            raise UserError(
                f"{name} needs to run code from its own repository.",
                "If you trust it, set model.trust_remote_code=true (or pass --trust-remote-code).",
            ) from None
        raise UserError(f"{name}: its config.json cannot be used: {first_line(error)}") from None
    for key in huggingface.KERNEL_SETTINGS:
        if (asked := getattr(config, key)) not in _IN_PYTORCH:  # transformers would fetch it from the hub
            say_once(f"{name}: its config.json asks for the kernel {asked}, and PyTorch's own is used instead.")
            setattr(config, key, None)
    return config


def new_model(config: PreTrainedConfig, task: Task, *, trust_remote_code: bool) -> PreTrainedModel:
    """A model of this shape with random weights in fp32, on the default device."""
    build = auto_class(config, task).from_config
    try:
        # On CUDA, some constructors look for a kernel on the hub.
        with hub.offline(hub.is_away() or not trust_remote_code), quiet_transformers():
            return build(copy.deepcopy(config), dtype=torch.float32, trust_remote_code=trust_remote_code)
    except Exception as error:  # a constructor meets a bad field in any way
        raise UserError(
            f"No {config.model_type} can be built from this config: {type(error).__name__}: {first_line(error)}",
            "Check the fields of the config.",
        ) from None


def auto_class(config: PreTrainedConfig, task: Task) -> Any:
    """The auto class that gives a model the class that it is published in."""
    if task == "masked":
        return AutoModelForMaskedLM
    return AutoModelForMultimodalLM if is_wrapper(config) else AutoModelForCausalLM


def require_task(config: PreTrainedConfig, task: Task, name: str) -> None:
    found = task_of(config)
    if found is None:
        raise UserError(f"{name}: {config.model_type} is neither a causal nor a masked language model.", "Choose one.")
    if found != task:
        remedy = (
            "Train it with train.objective=masked" if found == "masked" else "Masking needs an encoder such as bert"
        )
        raise UserError(f"{name}: {config.model_type} is a {found} language model, not a {task} one.", f"{remedy}.")


def task_of(config: PreTrainedConfig) -> Task | None:
    remote = getattr(config, "auto_map", {})
    if config.is_encoder_decoder:
        return None
    # Encoders such as BERT have a causal class too, which sees the future unless the config says is_decoder.
    is_encoder = type(config) in MODEL_FOR_MASKED_LM_MAPPING or "AutoModelForMaskedLM" in remote
    if is_encoder and not getattr(config, "is_decoder", False):
        return "masked"
    is_causal = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or "AutoModelForCausalLM" in remote
    return "causal" if is_causal or continues_text(config) else None


def is_stored_quantized(config: PreTrainedConfig) -> bool:
    """Whether the weights are quantized in their files, and stay so once they are loaded."""
    return bool((settings := _quantization(config)) and not settings.get("dequantize"))


def quantization_method(config: PreTrainedConfig) -> str | None:
    """The name of the method that the model's files are quantized by, if they are."""
    settings = _quantization(config)
    return settings.get("quant_method", "bitsandbytes") if settings else None


def dequantizing(config: PreTrainedConfig) -> PreTrainedConfig:
    """The config with which transformers dequantizes the weights as it loads them, as it can for MXFP4 and FP8.

    For any other model it is `config` itself.
    """
    kind = AUTO_QUANTIZATION_CONFIG_MAPPING.get(quantization_method(config))
    if not (is_stored_quantized(config) and kind and "dequantize" in inspect.signature(kind).parameters):
        return config
    result = copy.deepcopy(config)
    result.quantization_config = _quantization(config) | {"dequantize": True}
    return result


def dequantizing_obstacle(config: PreTrainedConfig) -> str | None:
    """Why the model's weights cannot be had as ordinary ones, or None if they can."""
    if is_stored_quantized(dequantizing(config)) and (method := quantization_method(config)) != "bitsandbytes":
        return f"the weights are stored in {method}, which glotta cannot dequantize"
    return None


def _quantization(config: PreTrainedConfig) -> dict[str, Any]:
    return dict(getattr(config, "quantization_config", None) or {})


def context_length(config: PreTrainedConfig) -> int | None:
    """The most positions that the model was made for, if its config says."""
    text = config.get_text_config()
    return getattr(text, "max_position_embeddings", None) or getattr(text, "max_seq_len", None)
