"""Exports a trained model in formats that other programs run, and verifies each export against its source."""

from glotta.exporting.formats import export_obstacles
from glotta.exporting.hf.export import export_hf
from glotta.exporting.standalone import load_standalone, require_plain_weights, scratch_in

__all__ = ["export_hf", "export_obstacles", "gguf", "load_standalone", "require_plain_weights", "scratch_in"]
