"""A model's configuration, which is known without loading any weights."""

from transformers import AutoConfig, PreTrainedConfig
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING

from glotta.errors import UserError, first_line
from glotta.runs.models import ModelFiles
from glotta.tokenizer.loading import quiet_transformers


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


def require_causal(config: PreTrainedConfig, name: str) -> None:
    is_remote = "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    is_encoder = getattr(config, "is_decoder", True) is False and "MaskedLM" in "".join(config.architectures or [])
    if config.is_encoder_decoder or is_encoder or not (is_remote or type(config) in MODEL_FOR_CAUSAL_LM_MAPPING):
        raise UserError(f"{name} ({config.model_type}) is not a causal language model.\nChoose a decoder-only model.")


def context_length(config: PreTrainedConfig) -> int | None:
    """The most positions that the model was made for, if its config says."""
    text = config.get_text_config()
    return getattr(text, "max_position_embeddings", None) or getattr(text, "max_seq_len", None)
