"""Fast operations from tensors to tensors. Each kernel has a plain reference version that defines its result."""

from glotta.kernels.attention import (
    flash_attention,
    packed_attention,
    plain_attention,
    sink_attention,
    tokens_at,
    without_cudnn_attention,
)
from glotta.kernels.attention_blocked import KEPT_TILE_KEYS, Tiles, blocked_attention, kept_probabilities
from glotta.kernels.attention_grid import Grid, grid_attention
from glotta.kernels.devices import has_flash_attention, is_cuda_like
from glotta.kernels.divergence import SoftLabels
from glotta.kernels.frozen import NESTED_BLOCK, NF4_BLOCK, Storage, dequantized
from glotta.kernels.head import (
    Labels,
    LogitTransform,
    TrainedRows,
    chunk_size,
    chunked_head_losses,
    padded_vocabulary,
    plain_losses,
)
from glotta.kernels.lora import Projection, fused_lora
from glotta.kernels.matmul import BACKENDS, NARROWEST, linear, onednn_mm
from glotta.kernels.norm import fused_rms_norm, plain_rms_norm
from glotta.kernels.orthogonal import orthogonalized

__all__ = [
    "BACKENDS",
    "KEPT_TILE_KEYS",
    "NARROWEST",
    "NESTED_BLOCK",
    "NF4_BLOCK",
    "Grid",
    "Labels",
    "LogitTransform",
    "Projection",
    "SoftLabels",
    "Storage",
    "Tiles",
    "TrainedRows",
    "blocked_attention",
    "chunk_size",
    "chunked_head_losses",
    "dequantized",
    "flash_attention",
    "fused_lora",
    "fused_rms_norm",
    "grid_attention",
    "has_flash_attention",
    "is_cuda_like",
    "kept_probabilities",
    "linear",
    "onednn_mm",
    "orthogonalized",
    "packed_attention",
    "padded_vocabulary",
    "plain_attention",
    "plain_losses",
    "plain_rms_norm",
    "sink_attention",
    "tokens_at",
    "without_cudnn_attention",
]
