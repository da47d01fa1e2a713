"""What llama.cpp would get wrong is refused by name."""

from glotta.errors import UserError


class Unsupported(UserError):
    def __init__(self, model: str, reason: str) -> None:
        super().__init__(
            f"{model} cannot be written as GGUF: {reason}.\nUse --format hf, which transformers and vLLM open."
        )
