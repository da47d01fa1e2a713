"""One module for each verb. `glotta` itself exports their functions."""

__all__ = [
    "adapt",
    "chat",
    "check",
    "command",
    "compare",
    "evaluate",
    "export",
    "generate",
    "import_rulm",
    "init",
    "prepare",
    "report",
    "tokenizer",
    "train",
]
