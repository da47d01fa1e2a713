"""`glotta chat`."""

import os

from glotta.api.command.interim import open_language_model
from glotta.api.command.scope import command_scope
from glotta.errors import UserError
from glotta.inference import Sampling
from glotta.records import Message


@command_scope()
def chat(
    model: str | os.PathLike[str],
    *,
    system: str | None = None,
    max_new_tokens: int = 256,
    temperature: float = 0.0,
    top_p: float = 1.0,
    top_k: int = 0,
    repetition_penalty: float = 1.0,
    seed: int = 0,
    device: str = "auto",
    quantize: str | None = None,
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
    allow_changed_base: bool = False,
) -> list[Message]:
    """Answers each line of standard input on standard output, until /exit or the end. Returns the history by then."""
    sampling = Sampling(max_new_tokens, temperature, top_p, seed, top_k, repetition_penalty)
    from glotta.inference.chat import Chat, converse
    from glotta.inference.generation import Generator
    from glotta.model import Trust

    trust = Trust(trust_remote_code, allow_pickle, allow_changed_base)
    opened = open_language_model(model, trust, device, quantize)
    generator = Generator(opened)
    if generator.chat is None:
        raise UserError(f"{opened.name} is not tuned to chat.", "To continue a text, use `glotta generate`.")
    with opened.in_use():
        converse(conversation := Chat(generator, sampling, system))
    return conversation.messages
