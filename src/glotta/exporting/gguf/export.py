"""Writing the GGUF and its Modelfile, and checking the file with llama.cpp."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from gguf import GGML_QUANT_VERSION, GGUFValueType, GGUFWriter, LlamaFileType

from glotta.console import log
from glotta.errors import UserError
from glotta.exporting.comparison import PROBE_TEXT, PROBE_TOKENS, logits_of, require_same_ids, require_same_logits
from glotta.exporting.gguf import llama_cpp
from glotta.exporting.gguf.calibration import Calibration, choose_calibration
from glotta.exporting.gguf.families import Family
from glotta.exporting.gguf.ollama.modelfile import write_modelfile
from glotta.exporting.gguf.quantizing import K_QUANTS, Quantization, measure, quantize, require_programs
from glotta.exporting.gguf.support import Unsupported, family_of, gguf_obstacle
from glotta.exporting.gguf.tensors import write_tensors
from glotta.exporting.gguf.vocabulary import Vocabulary
from glotta.exporting.standalone import Standalone, scratch_in, stream_standalone
from glotta.exporting.streaming import Streamed
from glotta.model import StoredModel
from glotta.recipe import Source

_FILE_TYPES = {
    "fp32": LlamaFileType.ALL_F32,
    "bf16": LlamaFileType.MOSTLY_BF16,
    "f16": LlamaFileType.MOSTLY_F16,
    "q8_0": LlamaFileType.MOSTLY_Q8_0,
}
_UNSIGNED = {GGUFValueType.INT32: GGUFValueType.UINT32}


@dataclass(frozen=True)
class GgufExport:
    logit_error: float | None  # the largest, of the final file in llama.cpp. None if that is not on the PATH
    quantization: Quantization | None = None  # for a type of llama-quantize's, if there was text to calibrate on


def export_gguf(source: StoredModel, file: Path, type: str, name: str) -> float | None:
    return write_gguf(source, file, type, name).logit_error


def write_gguf(source: StoredModel, file: Path, type: str, name: str, calibration: Sequence[Source] = ()) -> GgufExport:
    """Write the GGUF `file` and a Modelfile beside it, and verify the file with llama.cpp.

    The types of llama-quantize are calibrated on `calibration`, or else on the model's own training data.
    """
    family, vocabulary = _describe(source)
    texts = _calibration(source, type, calibration, family.context)
    with scratch_in(file.parent) as scratch:
        standalone = stream_standalone(source, scratch, text_only=True)  # only now: no refusal waits for the weights
        first, first_type = (scratch / "model-f16.gguf", "f16") if type in K_QUANTS else (file, type)
        _write(first, standalone, family, vocabulary, first_type, name)
        write_modelfile(file, vocabulary, family, standalone.stop_ids)
        _check_ids(first, vocabulary)
        error = _check_logits(first, source, standalone.streamed, family.context, first_type)
        if type not in K_QUANTS:
            return GgufExport(error)
        quantize(first, file, type, texts)
        if error is not None:
            error = _check_logits(file, source, standalone.streamed, family.context, type)
        return GgufExport(error, measure(first, file, type, texts, source.encoder) if texts else None)


def _describe(source: StoredModel) -> tuple[Family, Vocabulary]:
    """The model in llama.cpp's terms. It is refused if llama.cpp would run it wrongly."""
    if obstacle := gguf_obstacle(source.config, source.tokenizer):
        raise Unsupported(source.files.name, obstacle)
    family = family_of(source.config)
    vocabulary = Vocabulary(source, has_renderer=bool(family.ollama_renderer(source.prompt("a"))))
    for warning in family.warnings():
        log.warning("%s", warning)
    vocabulary.log_differences()
    return family, vocabulary


def _calibration(source: StoredModel, type: str, given: Sequence[Source], context: int) -> Calibration | None:
    if type not in K_QUANTS:
        if given:
            problem = f"--calibration is of no use to --type {type}, which is written without an importance matrix."
            raise UserError(problem, f"Remove it, or give one of {', '.join(K_QUANTS)}.")
        return None
    require_programs(type, calibrates=bool(given))
    calibration = choose_calibration(source, given, context)
    require_programs(type, calibrates=calibration is not None)
    return calibration


def _write(file: Path, standalone: Standalone, family: Family, vocabulary: Vocabulary, type: str, name: str) -> None:
    with closing(GGUFWriter(file, family.name)) as writer:
        writer.add_name(vocabulary.model_name(name))
        writer.add_file_type(_FILE_TYPES[type])
        writer.add_quantization_version(GGML_QUANT_VERSION)
        for key, value in family.metadata().items():
            kind = GGUFValueType.get_type(value)  # signed for an int, and llama.cpp wants a count unsigned
            writer.add_key_value(f"{family.name}.{key}", value, _UNSIGNED.get(kind, kind))
        vocabulary.write(writer, len(standalone.model.get_input_embeddings().weight), standalone.stop_ids)
        write_tensors(writer, standalone.streamed, family, type)


def _check_ids(file: Path, vocabulary: Vocabulary) -> None:
    if not shutil.which(llama_cpp.TOKENIZE):
        log.warning("The token ids were not verified, since llama.cpp's %s is not on the PATH.", llama_cpp.TOKENIZE)
        return
    source = vocabulary.source
    # After a special token, a tokenizer that adds a space only at the very start adds none, like llama.cpp.
    text = ("" if vocabulary.adds_space else source.tokenizer.eos_token) + source.prompt(PROBE_TEXT)
    expected = source.encoder.encode_rendered(text, [])[0].tolist()
    require_same_ids(llama_cpp.token_ids(file, text), expected, "llama.cpp")
    log.info("llama.cpp gives the same token ids.")


def _check_logits(file: Path, source: StoredModel, model: Streamed, context: int, type: str) -> float | None:
    if not shutil.which(llama_cpp.DEBUG):
        log.warning("The logits were not verified, since llama.cpp's %s is not on the PATH.", llama_cpp.DEBUG)
        return None
    text = source.tokenizer.decode(source.encoder.encode_text(PROBE_TEXT)[: min(PROBE_TOKENS, context // 2)])
    ids, logits = llama_cpp.last_logits(file, text)
    precision = "f16" if type == "fp32" else type  # llama.cpp looks some activations up in a table of F16
    error = require_same_logits(logits, logits_of(model, ids)[-1], precision, "llama.cpp")
    log.info("llama.cpp gives logits within %.2g in %s.", error, type.upper())
    return error
