"""A model's configuration, which is known without loading any weights."""

from typing import Any, Literal

from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM, PreTrainedConfig
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING

from glotta.errors import UserError, first_line
from glotta.runs.models import ModelFiles
from glotta.tokenizer.loading import quiet_transformers

Task = Literal["causal", "masked"]


def load_config(files: ModelFiles, *, trust_remote_code: bool) -> PreTrainedConfig:
    name = files.full_model.name
    try:
        with quiet_transformers():
            return AutoConfig.from_pretrained(name, trust_remote_code=trust_remote_code)
    except Exception as error:  # each config class validates in its own way
        if "trust_remote_code" in str(error):
            raise UserError(
                f"{name} needs to run code from its own repository.\n"
                "If you trust it, set model.trust_remote_code=true (or pass --trust-remote-code)."
            ) from None
        raise UserError(f"{name}: its config.json cannot be used: {first_line(error)}") from None


def auto_class(task: Task) -> Any:
    return AutoModelForMaskedLM if task == "masked" else AutoModelForCausalLM


def require_task(config: PreTrainedConfig, task: Task, name: str) -> None:
    found = task_of(config)
    if found is None:
        raise UserError(f"{name}: {config.model_type} is neither a causal nor a masked language model.\nChoose one.")
    if found != task:
        remedy = (
            "Train it with train.objective=masked" if found == "masked" else "Masking needs an encoder such as bert"
        )
        raise UserError(f"{name}: {config.model_type} is a {found} language model, not a {task} one.\n{remedy}.")


def task_of(config: PreTrainedConfig) -> Task | None:
    remote = getattr(config, "auto_map", {})
    if config.is_encoder_decoder:
        return None
    # Encoders such as BERT have a causal class too, which sees the future unless the config says is_decoder.
    is_encoder = type(config) in MODEL_FOR_MASKED_LM_MAPPING or "AutoModelForMaskedLM" in remote
    if is_encoder and not getattr(config, "is_decoder", False):
        return "masked"
    return "causal" if type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or "AutoModelForCausalLM" in remote else None


def context_length(config: PreTrainedConfig) -> int | None:
    """The most positions that the model was made for, if its config says."""
    text = config.get_text_config()
    return getattr(text, "max_position_embeddings", None) or getattr(text, "max_seq_len", None)
