"""Several models' answers to one file of prompts, for a page that shows them side by side."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from glotta.api.command.interim import open_language_model
from glotta.inference import Sampling
from glotta.records import Prompt
from glotta.reporting import Answer

if TYPE_CHECKING:
    from glotta.model import Trust


def answers_of(
    models: Sequence[str | os.PathLike[str]],
    prompts: list[Prompt],
    sampling: Sampling,
    trust: "Trust",
    *,
    system: str | None = None,
    device: str = "auto",
    quantize: str | None = None,
) -> list[list[Answer]]:
    """Each model's answers. Every prompt is checked against every model before any weights load."""
    from glotta.hardware import release_memory
    from glotta.inference.answering import Framing, reply_to
    from glotta.inference.generation import Generator

    waiting, answers = [], []
    for model in models:
        generator = Generator(open_language_model(model, trust, device, quantize))
        framing = Framing.of(generator, system, "")
        generator.model.weight_files()
        waiting.append((generator, [framing.encode_prompt(generator, each, must_fit=True) for each in prompts]))
    while waiting:
        generator, encoded = waiting.pop(0)
        replies = filter(None, reply_to(generator, encoded, sampling))
        answers.append([Answer(text=reply.text, is_cut=not reply.has_stopped) for reply in replies])
        del generator  # with its weights
        release_memory()
    return answers
