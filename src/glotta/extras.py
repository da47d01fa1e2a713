"""Optional dependencies."""

from importlib.util import find_spec

from glotta.errors import UserError

_MODULES = {
    "wandb": ("wandb", "dotenv"),
    "quant": ("bitsandbytes",),
    "deepspeed": ("deepspeed",),
    "gguf": ("gguf",),
    "prepare": (
        "datatrove",
        "trafilatura",
        "pypdfium2",
        "mammoth",
        "warcio",
        "mwparserfromhell",
        "pysubs2",
        "ftfy",
        "w3lib",
        "loky",
    ),
    "harness": ("lm_eval",),
}


def require_extra(extra: str, needed_by: str) -> None:
    if missing := [module for module in _MODULES[extra] if find_spec(module) is None]:
        raise UserError(
            f"{needed_by} needs {missing[0]}, which is not installed.", f"Install it: pip install 'glotta[{extra}]'"
        )
