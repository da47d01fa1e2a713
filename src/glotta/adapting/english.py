"""A small, varied, model-written sample of English, which shows forgetting because nothing is ever trained on it."""

from pathlib import Path

ENGLISH = Path(__file__).with_suffix(".jsonl")
