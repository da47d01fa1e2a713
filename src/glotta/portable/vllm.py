"""Says whether vLLM can serve an adapter as it is, beside its base, or needs it merged.

vLLM reads pairs of LoRA matrices and refuses any other tensor. It takes one rank and one alpha for all of them, and it
keeps the base's tokenizer and chat template.
"""

import shlex
from pathlib import Path

from safetensors import safe_open

from glotta.console import log
from glotta.errors import UserError
from glotta.runs import locate_model
from glotta.storage import read_json

_TEMPLATE = "chat_template.jinja"
_MATRICES = (".lora_A.weight", ".lora_B.weight", ".lora_embedding_A", ".lora_embedding_B")
_RANK_LIMITS = (16, 32, 64, 128, 256, 320, 512)  # what --max-lora-rank takes, from its default on


def advise_on_vllm(model: Path) -> None:
    """Log what it takes to serve the folder `model`, if that is an adapter and takes more than --enable-lora."""
    if not (file := model / "adapter_config.json").exists():
        return
    config, merge = read_json(file), f"glotta export {shlex.quote(str(model))} --format hf --type bf16 --output DIR"
    if obstacles := _obstacles(config, model / "adapter_model.safetensors"):
        log.info("For vLLM, this adapter must be merged, since it has %s: %s", " and ".join(obstacles), merge)
        return
    if config.get("target_parameters"):
        log.info("vLLM takes LoRA on stacked experts only in some families. For any other, merge it: %s", merge)
    limit = min(limit for limit in _RANK_LIMITS if limit >= config["r"])
    flags = ["--max-lora-rank", str(limit)] if limit > _RANK_LIMITS[0] else []
    flags += ["--chat-template", str(model / _TEMPLATE)] if _has_own_template(model) else []
    if flags:
        log.info("To serve this adapter beside its base, vLLM needs --enable-lora %s", shlex.join(flags))


def _obstacles(config: dict, weights: Path) -> list[str]:
    with safe_open(weights, "np") as file:
        others = [name for name in file.keys() if not name.endswith(_MATRICES)]  # noqa: SIM118 (it is no mapping)
    found = {
        "trained token rows": config.get("trainable_token_indices"),
        "modules_to_save": config.get("modules_to_save"),
        "trained biases": config.get("bias", "none") != "none" or config.get("lora_bias"),
        "DoRA's magnitudes": config.get("use_dora"),
    }
    found["weights other than LoRA's"] = others and not any(found.values())
    found["modules with a rank or an alpha of their own"] = config.get("rank_pattern") or config.get("alpha_pattern")
    found[f"a rank above {_RANK_LIMITS[-1]}"] = config["r"] > _RANK_LIMITS[-1]
    return [obstacle for obstacle, is_found in found.items() if is_found]


def _has_own_template(adapter: Path) -> bool:
    if not (adapter / _TEMPLATE).exists():
        return False
    try:
        return _template_in(adapter) != _template_in(locate_model(adapter).full_model.folder)
    except (UserError, OSError):  # its base has gone, and naming the template does no harm
        return True


def _template_in(folder: Path) -> object:
    if (file := folder / _TEMPLATE).exists():
        return file.read_text("utf-8")
    return read_json(folder / "tokenizer_config.json").get("chat_template")
