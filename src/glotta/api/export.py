"""`glotta export`."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from rich.filesize import decimal

from glotta.api.command.interim import with_model_files
from glotta.api.command.scope import command_scope
from glotta.console import log
from glotta.errors import UserError, did_you_mean
from glotta.extras import require_extra
from glotta.language import Language
from glotta.portable import Destination, carry_licence
from glotta.recipe import Source
from glotta.records import Files, Texts
from glotta.reporting import ModelCard
from glotta.runs import locate_model
from glotta.storage import output_folder, real_path

if TYPE_CHECKING:
    from glotta.exporting.gguf.quantizing import Quantization
    from glotta.model import StoredModel

# Each format's default comes first.
_TYPES = {"hf": ("fp32", "bf16", "f16"), "gguf": ("f16", "bf16", "fp32", "q8_0", "q6_k", "q5_k_m", "q4_k_m")}


@dataclass(frozen=True)
class ExportResult(os.PathLike[str]):
    """A finished export. It stands for its folder wherever a path is expected."""

    folder: Path
    gguf: Path | None
    logit_error: float | None  # the largest, against the source. None if llama.cpp was not there to check a GGUF
    quantization: "Quantization | None" = None  # with bits per byte before and after, for a calibrated GGUF
    url: str | None = None  # of the repository, if it was pushed

    def __fspath__(self) -> str:
        return str(self.folder)


@command_scope()
def export(
    model: str | os.PathLike[str],
    *,
    format: str,
    output: str | os.PathLike[str],
    type: str | None = None,
    calibration: Files = (),
    text_only: bool = False,
    language: str | Iterable[str] | None = None,
    push: str | None = None,
    public: bool = False,
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
    allow_changed_base: bool = False,
) -> ExportResult:
    """Write `model` as a standalone model to `output`, a new or empty folder, and compare the result with it.

    `format` is "hf" or "gguf". `type` is that of the weights: "fp32", the default of hf, "bf16", "f16", the default of
    gguf, or for gguf alone "q8_0", "q6_k", "q5_k_m" or "q4_k_m". The last three are calibrated on the files
    `calibration`, by default the model's own data. `text_only` takes the language model out of a multimodal one.

    `language` has the codes for the model card, which are otherwise identified from the training data. `push` is a
    repository on the hub to upload the result to, which is private unless `public`.
    """
    format, folder = format.lower(), real_path(output)
    chosen, texts = _choose_type(format, type), _calibration_sources(format, calibration)
    languages, destination = _languages(language), _destination(push, public)
    trust = (trust_remote_code, allow_pickle, allow_changed_base)
    with output_folder(folder) as draft:
        files = locate_model(with_model_files(model, *trust))  # before torch is imported, so that a typo shows at once
        from glotta.model import StoredModel, Trust

        source = StoredModel(files, Trust(*trust))
        is_masked = source.task == "masked"  # which also refuses what is no language model
        if format == "gguf":
            result = _write_gguf(source, draft, folder, chosen, texts)
        else:
            result = _write_hf(source, draft, folder, chosen, text_only)
        gguf = result.gguf.name if result.gguf else None
        changes = result.quantization.describe(chosen) if result.quantization else ""
        name = push.partition("/")[2] if push else folder.name
        ModelCard(name, files, languages, is_masked, gguf, changes).write(draft)
    log.info("Wrote %s.", result.gguf or folder)
    if format == "hf" and type is None:
        _suggest_half_precision(source, folder)
    if destination:
        result = replace(result, url=destination.upload(folder))
        log.info("It is at %s.", result.url)
    return result


def _languages(codes: str | Iterable[str] | None) -> list[Language] | None:
    if codes is None:
        return None
    return [Language.of(code) for code in (codes.split(",") if isinstance(codes, str) else codes)]


def _destination(push: str | None, public: bool) -> Destination | None:
    if push is None:
        if public:
            raise UserError("--public is for an upload.", "Add --push OWNER/NAME, or remove it.")
        return None
    (destination := Destination(push, public)).require_open()
    return destination


def _choose_type(format: str, type: str | None) -> str:
    if format not in _TYPES:
        raise UserError(f'--format "{format}" is unknown.', "Give hf or gguf.")
    types = _TYPES[format]
    chosen, remedy = types[0] if type is None else type.lower(), f"Give {', '.join(types[:-1])} or {types[-1]}"
    if chosen not in _TYPES["gguf"]:
        raise UserError(f'--type "{type}" is unknown.{did_you_mean(chosen, types)}', f"{remedy}.")
    if chosen not in types:
        raise UserError(f"--type {chosen} is for GGUF.", f"{remedy}, or else --format gguf.")
    if format == "gguf":
        require_extra("gguf", "--format gguf")
    return chosen


def _calibration_sources(format: str, files: Files) -> list[Source]:
    if not files:
        return []
    if format != "gguf":
        raise UserError("--calibration is for quantizing a GGUF.", "Remove it, or give --format gguf --type q4_k_m.")
    return list(Texts.of(files, skip_bad_records=True, name="--calibration").sources)


def _write_hf(source: "StoredModel", draft: Path, folder: Path, type: str, text_only: bool) -> ExportResult:
    from glotta.exporting import export_hf
    from glotta.model import is_wrapper

    if text_only and not is_wrapper(source.config):
        log.info("--text-only changes nothing, since %s is a language model alone.", source.files.name)
    return ExportResult(folder, None, export_hf(source, draft, type, text_only=text_only))


def _write_gguf(source: "StoredModel", draft: Path, folder: Path, type: str, texts: list[Source]) -> ExportResult:
    from glotta.exporting.gguf.export import write_gguf

    name = f"model-{type}.gguf"
    written = write_gguf(source, draft / name, type, folder.name, texts)
    carry_licence(source.files, draft)
    return ExportResult(folder, folder / name, written.logit_error, written.quantization)


def _suggest_half_precision(source: "StoredModel", folder: Path) -> None:
    size = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
    stored = {"torch.bfloat16": "bf16", "torch.float16": "f16"}.get(str(source.config.dtype))
    half = f"{stored}, the type of {source.files.full_model.name}," if stored else "bf16"
    log.info("Its weights take %s in fp32. With --type %s they would take %s.", decimal(size), half, decimal(size // 2))
