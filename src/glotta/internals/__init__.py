"""Every use of a private name in PyTorch, transformers, peft or sacrebleu. Each has a test that a change fails."""

__all__ = ["chat_templates", "chrf", "dynamo", "huggingface", "pytorch"]
