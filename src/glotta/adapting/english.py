"""A small, varied, model-written sample of English for measuring forgetting. Nothing is ever trained on it."""

from pathlib import Path

ENGLISH = Path(__file__).with_suffix(".jsonl")
