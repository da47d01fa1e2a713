"""`glotta generate`."""

import os

from glotta.console import log
from glotta.errors import UserError


def generate(
    model: str | os.PathLike[str],
    prompt: str,
    *,
    input: str | None = None,
    system: str | None = None,
    answer_start: str = "",
    raw: bool = False,
    max_new_tokens: int = 256,
    temperature: float = 0.0,
    top_p: float = 1.0,
    seed: int = 0,
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
) -> str:
    """The model's answer to `prompt`. With `raw`, or from a model that does not chat, its continuation.

    `model` is a hub id, a model folder, an adapter folder or a run folder. A temperature of 0 is greedy. `input` is
    what the prompt is about, as in an Alpaca record.
    """
    from glotta.inference.generation import Generator, Sampling
    from glotta.model.loading import Trust

    question = {"role": "user", "content": prompt} | (
        {"content": f"{prompt}\n\n{input}", "input": input} if input else {}
    )
    try:
        f"{question['content']}{system}{answer_start}".encode()
    except UnicodeEncodeError:
        raise UserError("The prompt is not UTF-8 text.\nSet the terminal's encoding to UTF-8.") from None
    sampling = Sampling(max_new_tokens, temperature, top_p, seed)
    generator = Generator(model, Trust(trust_remote_code, allow_pickle))
    if raw or generator.chat is None:
        if system or answer_start:
            raise UserError(
                "A system prompt or an answer's start needs a chat template, and this prompt is continued without one."
            )
        if not raw:
            log.info("The model is not tuned to chat, so it continues the text.")
        return generator.complete(question["content"], sampling)
    opening = [{"role": "system", "content": system}] if system else []
    return answer_start + generator.answer([*opening, question], sampling, answer_start)
