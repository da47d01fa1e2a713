"""One module for each verb. `glotta` itself exports their functions."""

__all__ = [
    "adapt",
    "chat",
    "check",
    "evaluate",
    "export",
    "generate",
    "import_rulm",
    "init",
    "report",
    "scope",
    "tokenizer",
    "train",
]
