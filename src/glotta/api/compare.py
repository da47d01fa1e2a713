"""`glotta compare`."""

import os
from dataclasses import replace
from pathlib import Path

from glotta.api.command.asking import answers_of
from glotta.api.command.scope import command_scope
from glotta.errors import UserError
from glotta.evaluation import collect
from glotta.inference import Sampling
from glotta.records import ColumnNames, source_at, stream_prompts
from glotta.reporting import require_page_path, write_vote

PathLike = str | os.PathLike[str]


@command_scope()
def compare(
    first: PathLike,
    second: PathLike,
    data: PathLike,
    *,
    output: PathLike,
    columns: ColumnNames = None,
    limit: int | None = None,
    system: str | None = None,
    max_new_tokens: int = 256,
    temperature: float = 0.0,
    repetition_penalty: float = 1.0,
    seed: int = 0,
    skip_bad_records: bool = False,
    device: str = "auto",
    quantize: str | None = None,
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
    allow_changed_base: bool = False,
) -> Path:
    """Write one offline page on which a speaker judges the two models' answers to `data` blind. Return its path.

    `seed` shuffles the prompts and the sides. The other arguments are as in `generate_file`.
    """
    sampling = Sampling(max_new_tokens, temperature, seed=seed, repetition_penalty=repetition_penalty)
    if limit is not None and limit < 1:
        raise UserError(f"--limit is {limit}.", "Give how many prompts to take, at least 1.")
    require_page_path(path := Path(output).expanduser().absolute())
    source = source_at(data, columns)
    prompts = collect(source.path, stream_prompts(source), limit, skip_bad_records=skip_bad_records).records
    from glotta.inference.answering import with_system
    from glotta.model import Trust

    trust = Trust(trust_remote_code, allow_pickle, allow_changed_base)
    answers = answers_of([first, second], prompts, sampling, trust, system=system, device=device, quantize=quantize)
    asked = [replace(each, messages=with_system(each.messages, system)) for each in prompts]  # which the votes train on
    write_vote(path, [os.fspath(first), os.fspath(second)], asked, answers, seed)
    return path
