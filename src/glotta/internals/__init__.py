"""Every use of a private name in PyTorch, transformers or peft. Each has a test that fails if the library changes."""

__all__ = ["dynamo", "huggingface", "pytorch"]
