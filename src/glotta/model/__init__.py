"""Opening, building and saving a transformers model, with its quantization, adapter and frozen weights."""

from glotta.model.adapters.config import is_same_at_every_position, require_same_at_every_position
from glotta.model.adapters.loading import AdapterMismatch, freeze_all_but_adapter, load_adapter
from glotta.model.adapters.lora import continued_lora
from glotta.model.adapters.merging import merging
from glotta.model.blueprint import Blueprint
from glotta.model.build import Placement, build_model, build_skeleton, enable_checkpointing
from glotta.model.config import (
    Task,
    context_length,
    dequantizing_obstacle,
    is_stored_quantized,
    new_model,
    quantization_method,
    require_task,
)
from glotta.model.freezing import trained_parts
from glotta.model.layers import all_layers_of, expert_stacks, layers_of, whole_shape
from glotta.model.loading import (
    Model,
    fit_vocabulary,
    load_model,
    load_quantized,
    read_weights,
    recompute_buffers_in_fp32,
    stored_type,
    unwrapped,
)
from glotta.model.quantization import BYTES_PER_WEIGHT, import_bitsandbytes, quantizable, quantize, without_outliers
from glotta.model.saving import complete_from_source, save_model, set_stop_tokens, tensors_to_save
from glotta.model.spec import ModelSpec, VocabularyChange
from glotta.model.stored import StoredModel, Trust
from glotta.model.wrappers import (
    drop_encoders,
    is_wrapper,
    language_model_of,
    require_separable,
    separating_obstacle,
    towers_of,
)

__all__ = [
    "BYTES_PER_WEIGHT",
    "AdapterMismatch",
    "Blueprint",
    "Model",
    "ModelSpec",
    "Placement",
    "StoredModel",
    "Task",
    "Trust",
    "VocabularyChange",
    "all_layers_of",
    "build_model",
    "build_skeleton",
    "complete_from_source",
    "context_length",
    "continued_lora",
    "dequantizing_obstacle",
    "drop_encoders",
    "enable_checkpointing",
    "expert_stacks",
    "fit_vocabulary",
    "freeze_all_but_adapter",
    "import_bitsandbytes",
    "is_same_at_every_position",
    "is_stored_quantized",
    "is_wrapper",
    "language_model_of",
    "layers_of",
    "load_adapter",
    "load_model",
    "load_quantized",
    "merging",
    "new_model",
    "quantizable",
    "quantization_method",
    "quantize",
    "read_weights",
    "recompute_buffers_in_fp32",
    "require_same_at_every_position",
    "require_separable",
    "require_task",
    "save_model",
    "separating_obstacle",
    "set_stop_tokens",
    "stored_type",
    "tensors_to_save",
    "towers_of",
    "trained_parts",
    "unwrapped",
    "whole_shape",
    "without_outliers",
]
