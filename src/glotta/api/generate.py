"""`glotta generate`."""

import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from glotta.api.command.interim import open_language_model
from glotta.api.command.scope import command_scope
from glotta.errors import UserError
from glotta.inference import AnswerFile, Sampling
from glotta.records import ColumnNames, read_prompts, source_at


@command_scope()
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
    top_k: int = 0,
    repetition_penalty: float = 1.0,
    seed: int = 0,
    beams: int = 1,
    device: str = "auto",
    quantize: str | None = None,
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
    allow_changed_base: bool = False,
) -> str:
    """The model's answer to `prompt`. With `raw`, or from a model that does not chat, its continuation.

    `model` is a hub id, or the folder of a model, an adapter, a run or a checkpoint. A temperature of 0 is greedy, or
    with several `beams` a beam search. `input` is what the prompt is about, as in an Alpaca record. `device` is auto,
    cpu, cuda or mps. `quantize` is nf4, int8 or none; without it, a run that would not fit the device is quantized as
    it was in training.
    """
    sampling = Sampling(max_new_tokens, temperature, top_p, seed, top_k, repetition_penalty, beams)
    from glotta.inference.answering import Framing
    from glotta.inference.generation import Generator
    from glotta.model import Trust

    question = {"role": "user", "content": prompt} | (
        {"content": f"{prompt}\n\n{input}", "input": input} if input else {}
    )
    trust = Trust(trust_remote_code, allow_pickle, allow_changed_base)
    opened = open_language_model(model, trust, device, quantize)
    generator = Generator(opened, raw=raw)
    framing = Framing.of(generator, system, answer_start)
    with opened.in_use(beams=beams):
        return answer_start + generator.follow(framing.encode(generator, [question]), sampling)


@command_scope()
def generate_file(
    model: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    columns: ColumnNames = None,
    output: str | os.PathLike[str] | None = None,
    batch_size: int | None = 8,
    system: str | None = None,
    answer_start: str = "",
    raw: bool = False,
    max_new_tokens: int = 256,
    temperature: float = 0.0,
    top_p: float = 1.0,
    top_k: int = 0,
    repetition_penalty: float = 1.0,
    seed: int = 0,
    beams: int = 1,
    device: str = "auto",
    quantize: str | None = None,
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
    allow_changed_base: bool = False,
) -> list[dict[str, Any]]:
    """The records of `data` in order, each with the model's answer under "generated".

    They are also written to `output`, which must not exist yet, as the type of file that its suffix says or else as
    JSON Lines. `columns` gives the file's name for a key, as in `{"prompt": "Frage"}`. The other arguments are
    `generate`'s. With a `batch_size` of None, as many prompts are answered at once as suits the memory.
    """
    sampling = Sampling(max_new_tokens, temperature, top_p, seed, top_k, repetition_penalty, beams)
    if batch_size is not None and batch_size < 1:
        raise UserError(f"--batch-size is {batch_size}.", "Give how many prompts to answer at once, at least 1.")
    file = None if output is None else AnswerFile(Path(output).expanduser())
    prompts = read_prompts(source_at(data, columns))
    if file:
        file.require_fit([prompt.record for prompt in prompts])
    with file.claimed() if file else nullcontext():
        from glotta.inference.answering import Framing, answer_prompts
        from glotta.inference.generation import Generator
        from glotta.model import Trust

        trust = Trust(trust_remote_code, allow_pickle, allow_changed_base)
        opened = open_language_model(model, trust, device, quantize)
        generator = Generator(opened, raw=raw)
        framing = Framing.of(generator, system, answer_start)
        records = answer_prompts(generator, prompts, framing, sampling, batch_size)
        with opened.in_use(batch_size or len(prompts), beams):
            return file.write(records) if file else list(records)
