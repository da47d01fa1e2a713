"""Opening a model in fp32 with its layers left on disk, through transformers' disk offloading.

transformers notes where each weight lies in the model's files. Those that it has to convert, such as pickled ones or
experts that it fuses, it writes to the scratch folder one by one.
"""

import logging
import warnings
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.integrations.accelerate import load_offloaded_parameter

from glotta.errors import first_line
from glotta.exporting.streaming import NotStreamable, Streamed
from glotta.model import (
    StoredModel,
    all_layers_of,
    load_model,
    read_weights,
    recompute_buffers_in_fp32,
    stored_type,
)


def load_offloaded(source: StoredModel, scratch: Path) -> Streamed:
    """Load a full model with its layers left on disk, and with the vocabulary size that it is stored with.

    It is opened twice. The offloaded one only serves weights, since peft would write offloaded copies of its own.
    """
    model = load_model(source, vocabulary=0, dtype=torch.float32, device=torch.device("meta"))
    if not (layers := set(all_layers_of(model))):
        raise NotStreamable("it has no repeated layers")
    dtype = stored_type(source)  # in any other type, loading would read every weight
    logging.getLogger("accelerate.big_modeling").setLevel(logging.ERROR)  # it would say that weights are offloaded
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The following device_map keys")  # those of weights, not of modules
            stored, missing = read_weights(source, dtype, _device_map(model, layers), scratch)
    except (KeyError, RuntimeError, ValueError) as error:
        raise NotStreamable(f"transformers cannot leave its layers on disk: {first_line(error)}") from None
    if absent := [name for name in missing if stored.get_parameter_or_buffer(name).is_meta]:
        raise NotStreamable(f"its files lack {min(absent)}")
    if any(stored.get_parameter_or_buffer(name).is_meta for name in stored.all_tied_weights_keys):
        raise NotStreamable("its layers share weights")
    recompute_buffers_in_fp32(stored)
    if any(buffer.dtype == dtype != torch.float32 for _, buffer in stored.named_non_persistent_buffers()):
        raise NotStreamable("its own code computes constants in the type of its files")
    return _filled(model, stored.float())


def _device_map(module: nn.Module, layers: set[nn.Module], prefix: str = "") -> dict[str, str]:
    own = (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))
    places = {prefix + name: "cpu" for name, _ in own}
    for name, child in module.named_children():
        if child in layers or layers.isdisjoint(child.modules()):
            places[prefix + name] = "disk" if child in layers else "cpu"
        else:
            places |= _device_map(child, layers, f"{prefix}{name}.")
    return places


def _filled(model: PreTrainedModel, stored: PreTrainedModel) -> Streamed:
    """Gives a model on the meta device the tensors of `stored`, or readers for the matrices that are on disk."""
    streamed = Streamed(model)
    tensor: Tensor
    for path, tensor in (
        stored.state_dict(keep_vars=True) | dict(stored.named_buffers(remove_duplicate=False))
    ).items():
        if tensor.is_meta and tensor.ndim > 1 and tensor.is_floating_point():
            tensor = nn.Parameter(torch.empty(()).expand(tensor.shape))
            streamed.defer(tensor, partial(_read, stored, path))
        elif tensor.is_meta:  # norms and biases are small, and an adapter may bring its own
            tensor = nn.Parameter(_read(stored, path).clone(), tensor.requires_grad)
        owner, _, name = path.rpartition(".")
        setattr(model.get_submodule(owner), name, tensor)
    return streamed


def _read(stored: PreTrainedModel, path: str) -> Tensor:
    """Reads one offloaded weight. Its file is mapped anew each time, so that its pages do not stay resident."""
    weight = load_offloaded_parameter(stored, path)
    return weight.float() if weight.is_floating_point() else weight
