"""Small, varied, model-written samples of English for measuring forgetting. Nothing is ever trained on them."""

from pathlib import Path

ENGLISH = Path(__file__).with_suffix(".jsonl")
ENGLISH_PROMPTS = Path(__file__).with_name("english_prompts.txt")
