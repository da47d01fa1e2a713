"""The commands that ask a model: `glotta generate` and `glotta chat`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from glotta.api.chat import chat
from glotta.api.generate import generate, generate_file
from glotta.console import JSON_ESCAPE, for_stdout
from glotta.errors import UserError
from glotta.inference import json_line

ModelName = Annotated[str, Argument(metavar="MODEL", help="A hub id, or a model, adapter, run or checkpoint folder.")]
System = Annotated[str | None, Option(help="A system prompt.")]
MaxNewTokens = Annotated[int, Option(help="The longest answer.")]
Temperature = Annotated[float, Option(help="0 takes the likeliest token.")]
TopP = Annotated[float, Option(help="Sample among the tokens that hold this much probability.")]
TopK = Annotated[int, Option(help="Sample among this many tokens. 0 sets no limit.")]
RepetitionPenalty = Annotated[float, Option(help="Above 1, tokens that have occurred become less likely.")]
Seed = Annotated[int, Option(help="For sampling.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda|mps", help="Where the model runs.")]
Quantize = Annotated[
    str | None,
    Option(metavar="nf4|int8|none", help="Default: none, or as the run was trained if it would not fit otherwise."),
]
TrustRemoteCode = Annotated[bool, Option("--trust-remote-code", help="Run the model's own code.")]
AllowPickle = Annotated[bool, Option("--allow-pickle", help="Load pickled weights.")]
AllowChangedBase = Annotated[
    bool, Option("--allow-changed-base", help="Use an adapter on a base that differs from the one it was trained on.")
]
Columns = Annotated[
    str | None, Option(metavar="KEY=COLUMN,...", help="The columns of --data to use, such as prompt=Frage.")
]


def generate_command(
    model: ModelName,
    prompt: Annotated[str | None, Option(help="What to ask.")] = None,
    input: Annotated[str | None, Option(help="What the prompt is about, as in an Alpaca record.")] = None,
    data: Annotated[str | None, Option(metavar="FILE", help="Prompts to answer, instead of --prompt.")] = None,
    columns: Columns = None,
    output: Annotated[
        Path | None,
        Option(metavar="FILE", help="A new .jsonl, .json, .csv, .tsv, .xlsx or .parquet. Default: standard output."),
    ] = None,
    batch_size: Annotated[
        int | None, Option(metavar="N", help="Prompts to answer at once. Default: as suits the memory.")
    ] = None,
    system: System = None,
    answer_start: Annotated[str, Option(help="How the answer begins, such as a speaker's label.")] = "",
    raw: Annotated[bool, Option("--raw", help="Continue the text, without the chat template.")] = False,
    max_new_tokens: MaxNewTokens = 256,
    temperature: Temperature = 0.0,
    top_p: TopP = 1.0,
    top_k: TopK = 0,
    repetition_penalty: RepetitionPenalty = 1.0,
    seed: Seed = 0,
    beams: Annotated[int, Option(metavar="N", help="Follow this many answers at once, and take the likeliest.")] = 1,
    device: Device = "auto",
    quantize: Quantize = None,
    trust_remote_code: TrustRemoteCode = False,
    allow_pickle: AllowPickle = False,
    allow_changed_base: AllowChangedBase = False,
) -> None:
    """Print a model's answer to a prompt, or answer a whole file."""
    options: dict[str, Any] = {
        "system": system,
        "answer_start": answer_start,
        "raw": raw,
        "max_new_tokens": max_new_tokens,
        "temperature": temperature,
        "top_p": top_p,
        "top_k": top_k,
        "repetition_penalty": repetition_penalty,
        "seed": seed,
        "beams": beams,
        "device": device,
        "quantize": quantize,
        "trust_remote_code": trust_remote_code,
        "allow_pickle": allow_pickle,
        "allow_changed_base": allow_changed_base,
    }
    if prompt is not None and data is None:
        if output is not None or batch_size is not None or columns is not None:
            problem = "--columns, --output and --batch-size are for a file of prompts."
            raise UserError(problem, "Give --data, or remove them.")
        print(for_stdout(generate(model, prompt, input=input, **options)))
    elif data is not None and prompt is None:
        if input is not None:
            raise UserError("--input is for one prompt.", 'In a file, give each record an "input".')
        records = generate_file(model, data, columns=columns, output=output, batch_size=batch_size, **options)
        if output is None:
            print(for_stdout("\n".join(map(json_line, records)), JSON_ESCAPE))
    else:
        raise UserError("generate answers one prompt or one file.", "Give either --prompt TEXT or --data FILE.")


def chat_command(
    model: ModelName,
    system: System = None,
    max_new_tokens: MaxNewTokens = 256,
    temperature: Temperature = 0.0,
    top_p: TopP = 1.0,
    top_k: TopK = 0,
    repetition_penalty: RepetitionPenalty = 1.0,
    seed: Seed = 0,
    device: Device = "auto",
    quantize: Quantize = None,
    trust_remote_code: TrustRemoteCode = False,
    allow_pickle: AllowPickle = False,
    allow_changed_base: AllowChangedBase = False,
) -> None:
    """Talk to a model. /reset forgets the conversation, and /exit leaves."""
    chat(
        model,
        system=system,
        max_new_tokens=max_new_tokens,
        temperature=temperature,
        top_p=top_p,
        top_k=top_k,
        repetition_penalty=repetition_penalty,
        seed=seed,
        device=device,
        quantize=quantize,
        trust_remote_code=trust_remote_code,
        allow_pickle=allow_pickle,
        allow_changed_base=allow_changed_base,
    )
