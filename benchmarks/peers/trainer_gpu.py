"""`transformers.Trainer` and peft at their best on one GPU, on the job of a glotta recipe and on given batches."""

import inspect
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor, nn
from torch.nn.attention.varlen import varlen_attn
from transformers import (
    AttentionInterface,
    AutoConfig,
    AutoModelForCausalLM,
    BitsAndBytesConfig,
    DataCollatorWithFlattening,
    Trainer,
    TrainingArguments,
    set_seed,
)

from benchmarks.peers.measure import COMMON
from glotta import Recipe

Batch = list[list[np.ndarray]]  # the tokens and the unshifted labels of each example

_VARLEN = "torch_varlen"
_GROUPED_HEADS = {"enable_gqa": True} if "enable_gqa" in inspect.signature(varlen_attn).parameters else {}
_ONLY_THE_LOSS = {"rope": False, "rms_norm": False, "swiglu": False}  # the compiler fuses those, and more


@dataclass(frozen=True)
class Setting:
    compiled: bool
    liger: bool
    flash: bool  # without it, transformers keeps examples apart with a mask


def has_liger(device: str) -> bool:
    return device == "cuda" and find_spec("liger_kernel") is not None


def load_model(base: Path, recipe: Recipe, setting: Setting) -> nn.Module:
    set_seed(recipe.seed)
    model = _with_adapter(base, recipe, setting) if recipe.lora else _from_scratch(base, recipe)
    if setting.compiled:  # a layer at a time: the whole model at once takes minutes, and runs no faster
        llama, is_ragged = model.get_base_model() if recipe.lora else model, bool(recipe.lora)
        llama.enable_input_require_grads()  # or the first layer of a frozen model is compiled apart
        for module in (*llama.model.layers, llama.model.norm):
            module.compile(dynamic=is_ragged)
        llama.loss_function = torch.compile(llama.loss_function, dynamic=is_ragged)
    return model


def make_trainer(
    model: nn.Module, recipe: Recipe, batches: list[Batch], setting: Setting, passes: int, recomputes: bool
) -> Trainer:
    """Each step is so many passes, collated before the clock starts. `recomputes` is activation checkpointing."""
    train, collate = recipe.train, _padding_free if recipe.lora else _rows
    arguments = TrainingArguments(
        recipe.output,
        **COMMON | {"use_cpu": train.device == "cpu"},
        max_steps=train.steps,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=passes,
        train_sampling_strategy="sequential",
        remove_unused_columns=False,
        optim="adamw_torch_fused",
        learning_rate=train.learning_rate,
        warmup_steps=train.warmup_steps,
        adam_beta2=train.betas[1],
        weight_decay=train.weight_decay,
        bf16=train.precision == "bf16",
        fp16=train.precision == "fp16",
        use_liger_kernel=setting.liger,
        liger_kernel_config=_ONLY_THE_LOSS if setting.compiled else None,
        logging_nan_inf_filter=False,  # it waits for the GPU after every pass
        disable_tqdm=True,
    )
    if recomputes:
        enable = getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)
        enable({"use_reentrant": False})
    dataset = [collate(part) for batch in batches for part in _even_parts(batch, passes)]
    return Trainer(model, arguments, train_dataset=dataset, data_collator=lambda items: items[0])


def _with_adapter(base: Path, recipe: Recipe, setting: Setting) -> nn.Module:
    dtype, lora = torch.bfloat16 if recipe.train.precision == "bf16" else torch.float16, recipe.lora
    nf4 = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True, "bnb_4bit_compute_dtype": dtype}
    model = AutoModelForCausalLM.from_pretrained(
        base,
        dtype=dtype,
        device_map={"": torch.device(recipe.train.device, 0) if recipe.train.device == "cuda" else "cpu"},
        attn_implementation=_VARLEN if setting.flash else "sdpa",
        quantization_config=BitsAndBytesConfig(load_in_4bit=True, **nf4) if recipe.model.quantize else None,
        use_cache=False,
        use_kernels=False,  # they come from the hub, and there may be no network
    )
    adapter = {"r": lora.rank, "lora_alpha": lora.alpha, "lora_dropout": lora.dropout, "target_modules": lora.targets}
    model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", **adapter))
    for module in model.modules():
        if isinstance(module, BaseTunerLayer):
            module.cast_input_dtype_enabled = False  # or each input goes to fp32, only for autocast to cast it back
    return model


def _from_scratch(base: Path, recipe: Recipe) -> nn.Module:
    """Attention crosses the documents in a row, as is usual, which lets PyTorch take its fastest kernel."""
    with torch.device(recipe.train.device):
        config = AutoConfig.from_pretrained(base, use_cache=False)
        return AutoModelForCausalLM.from_config(config, dtype=torch.float32, attn_implementation="sdpa")


def _even_parts(batch: Batch, count: int) -> list[Batch]:
    longest_first = sorted(batch, key=lambda example: -len(example[0]))
    return [longest_first[start::count] for start in range(count)]


def _padding_free(examples: Batch) -> dict[str, Any]:
    """One row, with the output head at the targets only."""
    flatten = DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    row = flatten([{"input_ids": tokens, "labels": labels} for tokens, labels in examples])
    (places,) = torch.where(row["labels"][0, 1:] != -100)
    return row | {"logits_to_keep": places, "shift_labels": row["labels"][:, places + 1]}


def _rows(examples: Batch) -> dict[str, Any]:
    width = max(len(tokens) for tokens, _ in examples)
    labels = np.stack([np.pad(tokens, (0, width - len(tokens)), constant_values=-100) for tokens, _ in examples])
    return {"input_ids": torch.from_numpy(labels.clip(0)), "labels": torch.from_numpy(labels)}


def _varlen_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, *, scaling: float, **row: Any
) -> tuple[Tensor, None]:
    """PyTorch's own FlashAttention 2, as transformers would call the flash-attn package, which has to be built."""
    tensors = (tensor.squeeze(0).transpose(0, 1).contiguous() for tensor in (query, key, value))
    bounds = row["cu_seq_lens_q"], row["cu_seq_lens_k"], row["max_length_q"], row["max_length_k"]
    return varlen_attn(*tensors, *bounds, scale=scaling, window_size=(-1, 0), **_GROUPED_HEADS)[None], None


AttentionInterface.register(_VARLEN, _varlen_attention)
