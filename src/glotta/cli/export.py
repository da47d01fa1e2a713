"""The `glotta export` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from glotta.api.export import export
from glotta.cli.inference import AllowChangedBase, AllowPickle, TrustRemoteCode

_TYPES = "Of the weights. hf: fp32 (default), bf16, f16. gguf: f16 (default), bf16, fp32, q8_0, q6_k, q5_k_m, q4_k_m."


def export_command(
    model: Annotated[str, Argument(metavar="MODEL", help="A hub id, or a model, adapter, run or checkpoint folder.")],
    format: Annotated[str, Option(metavar="hf|gguf", help="hf: transformers and vLLM. gguf: llama.cpp and Ollama.")],
    output: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    type: Annotated[str | None, Option("--type", metavar="TYPE", help=_TYPES)] = None,
    calibration: Annotated[
        list[str] | None, Option(metavar="FILES", help="Text to quantize a GGUF by. Default: the run's own data.")
    ] = None,
    text_only: Annotated[bool, Option("--text-only", help="Of a multimodal model, the language model alone.")] = False,
    language: Annotated[
        str | None, Option(metavar="CODE,...", help="For the model card. Default: identified from the training data.")
    ] = None,
    push: Annotated[str | None, Option(metavar="OWNER/NAME", help="Upload it to the Hugging Face hub.")] = None,
    public: Annotated[bool, Option("--public", help="Push to a public repository, not a private one.")] = False,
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
        calibration=calibration or (),
        text_only=text_only,
        language=language,
        push=push,
        public=public,
        trust_remote_code=trust_remote_code,
        allow_pickle=allow_pickle,
        allow_changed_base=allow_changed_base,
    )
