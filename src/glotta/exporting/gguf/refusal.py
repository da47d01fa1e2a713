"""The error for a model that llama.cpp would run wrongly, which names the feature at fault."""

from glotta.errors import UserError


class Unsupported(UserError):
    def __init__(self, model: str, reason: str) -> None:
        super().__init__(
            f"{model} cannot be written as GGUF: {reason}.\nUse --format hf, which transformers and vLLM open."
        )
