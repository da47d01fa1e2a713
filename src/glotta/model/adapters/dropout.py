"""LoRA's dropout in an adapter that also has experts."""

from collections.abc import Iterator
from contextlib import contextmanager

from peft import PeftConfig
from peft.tuners.lora.layer import LoraLayer, ParamWrapper
from torch import nn

from glotta.console import log


@contextmanager
def dropout_beside_experts(config: PeftConfig, base: nn.Module) -> Iterator[None]:
    """Wraps the making of an adapter on `base`, and gives the config's dropout to the layers that can have it.

    An expert's update is added to its weights, so it has no input of its own to drop. peft then refuses any dropout.
    """
    rate = getattr(config, "lora_dropout", 0.0) if getattr(config, "target_parameters", None) else 0.0
    if rate:
        config.lora_dropout = 0.0
        log.info("lora.dropout applies to all targets but the experts, which cannot have any.")
    yield
    for layer in base.modules() if rate else ():
        if isinstance(layer, LoraLayer) and not isinstance(layer, ParamWrapper):
            layer.lora_dropout.update({name: nn.Dropout(rate) for name in layer.lora_dropout})
