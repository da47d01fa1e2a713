"""`glotta export`."""

import os
from dataclasses import dataclass
from pathlib import Path

from glotta.api.scope import command_scope
from glotta.console import log
from glotta.errors import UserError
from glotta.extras import require_extra
from glotta.reporting import model_card
from glotta.runs import locate_model
from glotta.storage import output_folder, real_path


@dataclass(frozen=True)
class ExportResult(os.PathLike[str]):
    """A finished export. It stands for its folder wherever a path is expected."""

    folder: Path
    gguf: Path | None
    logit_error: float | None  # the largest, against the source. None if llama.cpp was not there to check a GGUF

    def __fspath__(self) -> str:
        return str(self.folder)


@command_scope()
def export(
    model: str | os.PathLike[str],
    *,
    format: str,
    output: str | os.PathLike[str],
    type: str | None = None,
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
    allow_changed_base: bool = False,
) -> ExportResult:
    """Write `model` as a standalone model to `output`, a new or empty folder, and compare the result with it.

    `model` is a hub id, a model folder, an adapter folder or a run folder. `format` is "hf" or "gguf". A GGUF's `type`
    is "f16", the default, or "q8_0".
    """
    _check_options(format, type)
    folder, type = real_path(output), type or "f16"
    gguf = f"model-{type}.gguf" if format == "gguf" else None
    with output_folder(folder) as draft:
        files = locate_model(model)  # before torch is imported, so that a wrong path is reported at once
        from glotta.model import StoredModel, Trust

        source = StoredModel(files, Trust(trust_remote_code, allow_pickle, allow_changed_base))
        is_masked = source.task == "masked"  # which also refuses what is no language model
        if gguf:
            from glotta.exporting.gguf.export import export_gguf

            error = export_gguf(source, draft / gguf, type, folder.name)
        else:
            from glotta.exporting import export_hf

            error = export_hf(source, draft)
        card = model_card(folder.name, files, files.run, is_masked=is_masked, gguf=gguf)
        (draft / "README.md").write_text(card, encoding="utf-8")
    log.info("Wrote %s.", folder / gguf if gguf else folder)
    return ExportResult(folder, folder / gguf if gguf else None, error)


def _check_options(format: str, type: str | None) -> None:
    if format not in ("hf", "gguf"):
        raise UserError(f'--format "{format}" is unknown.', "Give hf or gguf.")
    if format == "hf" and type is not None:
        raise UserError("--type is for GGUF, and --format hf always writes fp32.", "Remove it, or give --format gguf.")
    if type not in (None, "f16", "q8_0"):
        raise UserError(f'--type "{type}" is unknown.', "Give f16 or q8_0. llama-quantize makes other types from f16.")
    if format == "gguf":
        require_extra("gguf", "--format gguf")
