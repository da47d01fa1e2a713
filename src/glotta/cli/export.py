"""The `glotta export` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from glotta.api.export import export
from glotta.cli.inference import AllowChangedBase, AllowPickle, TrustRemoteCode


def export_command(
    model: Annotated[str, Argument(metavar="MODEL", help="A hub id, or a model, adapter or run folder.")],
    format: Annotated[str, Option(metavar="hf|gguf", help="hf: transformers and vLLM. gguf: llama.cpp and Ollama.")],
    output: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    type: Annotated[str | None, Option(metavar="f16|q8_0", help="Of a GGUF's weights. Default: f16.")] = None,
    trust_remote_code: TrustRemoteCode = False,
    allow_pickle: AllowPickle = False,
    allow_changed_base: AllowChangedBase = False,
) -> None:
    """Write a standalone model, and check it against the source."""
    export(
        model,
        format=format,
        output=output,
        type=type,
        trust_remote_code=trust_remote_code,
        allow_pickle=allow_pickle,
        allow_changed_base=allow_changed_base,
    )
