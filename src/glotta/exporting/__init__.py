"""A trained model as files that other programs run, checked before they are called done."""

from glotta.exporting.hf.export import export_hf
from glotta.exporting.standalone import load_standalone, require_plain_weights

__all__ = ["export_hf", "gguf", "load_standalone", "require_plain_weights"]
