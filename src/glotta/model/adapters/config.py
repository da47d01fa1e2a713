"""A stored adapter's settings, and what they rule out."""

import warnings

from peft import PeftConfig

from glotta.console import warn_once
from glotta.errors import UserError, first_line
from glotta.runs import ModelFiles
from glotta.storage import read_json

_OTHER_TASKS = ("SEQ_CLS", "TOKEN_CLS", "QUESTION_ANS", "SEQ_2_SEQ_LM")
# These subtract from the base what they draw at random or fit to data, and the adapter does not store that.
_UNREPEATABLE_STARTS = ("pissa_niter", "corda", "astra", "lora_ga")
_STARTS_THAT_LEAVE_THE_BASE = ("gaussian", "eva", "orthogonal", "nora")


def adapter_config(files: ModelFiles) -> PeftConfig:
    """The adapter's config, if it describes a language model that can be built again."""
    try:
        with warnings.catch_warnings(action="ignore"):  # unknown settings are named below
            config = PeftConfig.from_pretrained(str(files.folder))
    except Exception as error:  # each config class validates in its own way
        problem = f"{files.name}: peft cannot use its adapter_config.json: {type(error).__name__}: {first_line(error)}"
        raise UserError(problem, "Correct it, or upgrade peft if a newer release wrote it.") from None
    stored = read_json(files.folder / "adapter_config.json")
    if unknown := sorted(key for key, value in stored.items() if value and not hasattr(config, key)):
        warn_once(f"{files.name}: this release of peft does not know, and ignores: {', '.join(unknown)}.")
    if config.task_type in _OTHER_TASKS:
        problem = f"{files.name} is an adapter for the task {stored['task_type']}, and not for a language model."
        raise UserError(problem, "Use it through peft.")
    if _start_of(config).startswith(_UNREPEATABLE_STARTS):
        raise UserError(
            f"{files.name} was trained on a base that {_start_of(config)} had changed, which cannot be repeated.",
            "Save it as plain LoRA, with peft's path_initial_model_for_weight_conversion. If it names a base that is "
            "already changed, set init_lora_weights to true in its adapter_config.json.",
        )
    return config


def rewrites_base(config: PeftConfig) -> bool:
    """Whether loading the adapter may change its base's weights, as PiSSA does. They must then be in fp32."""
    return _start_of(config) not in ("", *_STARTS_THAT_LEAVE_THE_BASE) or bool(getattr(config, "kasa_config", None))


def is_same_at_every_position(config: PeftConfig) -> bool:
    return not (config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None))


def require_same_at_every_position(files: ModelFiles, job: str) -> None:
    """Refuses an adapter that adds positions or starts at a phrase. The loss of packed examples allows for neither."""
    config = adapter_config(files)
    if not is_same_at_every_position(config):
        kind = "a learned prompt" if config.is_prompt_learning else "an activated LoRA, which starts at a phrase"
        raise UserError(f"{files.name} is {kind}, and glotta cannot {job} one.", "Use it through peft.")


def _start_of(config: PeftConfig) -> str:
    """The name of the adapter's initialization, if it is not the default."""
    start = getattr(config, "init_lora_weights", getattr(config, "init_weights", True))
    return start.lower() if isinstance(start, str) else ""
