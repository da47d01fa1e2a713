"""Weights from disk into a transformers model, with its adapter if it has one."""

from dataclasses import dataclass

import torch
from peft import PeftModel
from safetensors import SafetensorError
from transformers import GenerationConfig, PreTrainedModel

from glotta import recipe
from glotta.console import log
from glotta.errors import UserError, first_line
from glotta.model.config import Task, auto_class
from glotta.model.embeddings import grow_embeddings
from glotta.runs.models import ModelFiles
from glotta.tokenizer.loading import quiet_transformers

Model = PreTrainedModel | PeftModel


@dataclass(frozen=True)
class Trust:
    """What a model's files are allowed to execute."""

    remote_code: bool = False
    pickle: bool = False

    @classmethod
    def of(cls, model: recipe.Model) -> "Trust":
        return cls(model.trust_remote_code, model.allow_pickle)


def load_model(
    files: ModelFiles, task: Task, *, vocabulary: int, dtype: torch.dtype, device: torch.device, trust: Trust, trainable: bool
) -> Model:
    """`vocabulary` is the size of the tokenizer, for which the embeddings grow if they must."""
    name = files.full_model.name
    is_safe = all(path.suffix == ".safetensors" for path in files.full_model.weights(allow_pickle=trust.pickle))
    files.weights(allow_pickle=trust.pickle)
    try:
        with quiet_transformers():
            model, report = auto_class(task).from_pretrained(
                name,
                dtype=dtype,
                device_map={"": device},
                trust_remote_code=trust.remote_code,
                use_safetensors=is_safe,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # so that they are reported below, by name
            )
    except (OSError, SafetensorError) as error:
        raise UserError(f"{name}: its weights cannot be read: {first_line(error)}\nFetch them again.") from None
    if report["mismatched_keys"]:
        key = min(report["mismatched_keys"])[0]
        raise UserError(f"{name}: {key} does not have the shape that config.json implies.\nRestore the right config.")
    if missing := sorted(report["missing_keys"]):
        log.warning("%s lacks %d tensors, which start from random values: %s", name, len(missing), _some(missing))

    grow_embeddings(model, vocabulary)
    if files.base is None:
        return model
    if (files.folder / "generation_config.json").exists():  # peft would leave the base's stop tokens in force
        model.generation_config = GenerationConfig.from_pretrained(files.folder)
    with quiet_transformers():
        return PeftModel.from_pretrained(model, files.name, is_trainable=trainable, torch_device=str(device))


def unwrapped(model: Model) -> PreTrainedModel:
    return model.get_base_model() if isinstance(model, PeftModel) else model


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (", ..." if len(names) > 4 else "")
