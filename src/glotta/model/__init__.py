"""Opening, building and saving a transformers model, with its quantization, adapter and frozen weights."""

from glotta.model.adapters import with_settings_of
from glotta.model.assembly import Placement, assemble, load_quantized
from glotta.model.config import (
    Task,
    auto_class,
    build_model,
    context_length,
    is_stored_quantized,
    load_config,
    require_task,
    task_of,
)
from glotta.model.layers import layers_of
from glotta.model.loading import (
    Model,
    Trust,
    load_adapter,
    load_model,
    recompute_buffers_in_fp32,
    stored_type,
    unwrapped,
)
from glotta.model.origin import Origin
from glotta.model.quantization import BYTES_PER_WEIGHT, import_bitsandbytes, quantizable, quantize, without_outliers
from glotta.model.saving import save_model, tensors_to_save
from glotta.model.scratch import Blueprint
from glotta.model.skeleton import build_skeleton

__all__ = [
    "BYTES_PER_WEIGHT",
    "Blueprint",
    "Model",
    "Origin",
    "Placement",
    "Task",
    "Trust",
    "assemble",
    "auto_class",
    "build_model",
    "build_skeleton",
    "context_length",
    "import_bitsandbytes",
    "is_stored_quantized",
    "layers_of",
    "load_adapter",
    "load_config",
    "load_model",
    "load_quantized",
    "quantizable",
    "quantize",
    "recompute_buffers_in_fp32",
    "require_task",
    "save_model",
    "stored_type",
    "task_of",
    "tensors_to_save",
    "unwrapped",
    "with_settings_of",
    "without_outliers",
]
