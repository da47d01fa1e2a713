"""`glotta generate`."""

import os

from glotta.errors import UserError


def generate(
    model: str | os.PathLike[str],
    prompt: str,
    *,
    system: str | None = None,
    raw: bool = False,
    max_new_tokens: int = 256,
    temperature: float = 0.0,
    top_p: float = 1.0,
    seed: int = 0,
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
) -> str:
    """The model's answer to `prompt`. With `raw`, or from a model that does not chat, its continuation.

    `model` is a hub id, a model folder, an adapter folder or a run folder. A temperature of 0 is greedy.
    """
    from glotta.inference.generation import Generator, Sampling
    from glotta.model.loading import Trust

    sampling = Sampling(max_new_tokens, temperature, top_p, seed)
    generator = Generator(model, Trust(trust_remote_code, allow_pickle))
    if raw or generator.chat is None:
        if system:
            raise UserError("A system prompt needs a chat template, and this prompt is continued without one.")
        return generator.complete(prompt, sampling)
    opening = [{"role": "system", "content": system}] if system else []
    return generator.answer([*opening, {"role": "user", "content": prompt}], sampling)
