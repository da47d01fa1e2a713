"""Writing the GGUF and its Modelfile, and checking the file with llama.cpp."""

import shutil
from contextlib import closing
from pathlib import Path

from gguf import GGML_QUANT_VERSION, GGUFWriter, LlamaFileType

from glotta.console import log
from glotta.exporting.comparison import PROBE_TEXT, PROBE_TOKENS, logits_of, require_same_ids, require_same_logits
from glotta.exporting.gguf import llama_cpp
from glotta.exporting.gguf.architecture import Architecture
from glotta.exporting.gguf.modelfile import modelfile
from glotta.exporting.gguf.tensors import write_tensors
from glotta.exporting.gguf.vocabulary import Vocabulary
from glotta.exporting.standalone import Standalone, scratch_in, stream_standalone
from glotta.exporting.streaming import Streamed
from glotta.model import StoredModel

_FILE_TYPES = {"f16": LlamaFileType.MOSTLY_F16, "q8_0": LlamaFileType.MOSTLY_Q8_0}


def export_gguf(source: StoredModel, file: Path, type: str, name: str) -> float | None:
    """Write the GGUF `file` and a Modelfile beside it, and verify the file with llama.cpp.

    Returns the largest logit error in llama.cpp, or None if llama.cpp is not on the PATH.
    """
    architecture, vocabulary = Architecture.of(source.config, source.files.name), Vocabulary.of(source)
    with scratch_in(file.parent) as scratch:
        standalone = stream_standalone(source, scratch)  # only now, so that a refusal does not wait for the weights
        _write(file, standalone, architecture, vocabulary, type, name)
        _write_modelfile(file, vocabulary, standalone.stop_ids)
        _check_ids(file, vocabulary)
        return _check_logits(file, source, standalone.streamed, architecture.context, type)


def _write(
    file: Path, standalone: Standalone, architecture: Architecture, vocabulary: Vocabulary, type: str, name: str
) -> None:
    with closing(GGUFWriter(file, architecture.family)) as writer:
        writer.add_name(name)
        writer.add_file_type(_FILE_TYPES[type])
        writer.add_quantization_version(GGML_QUANT_VERSION)
        architecture.write(writer)
        vocabulary.write(writer, len(standalone.model.get_input_embeddings().weight), standalone.stop_ids)
        write_tensors(writer, standalone.streamed, architecture, type)


def _write_modelfile(file: Path, vocabulary: Vocabulary, stop_ids: list[int]) -> None:
    source = vocabulary.source
    spelled = source.tokenizer.convert_ids_to_tokens
    bos = "" if vocabulary.added_bos is None else spelled(vocabulary.added_bos)
    text = modelfile(file.name, source.chat, spelled(stop_ids), bos)
    file.with_name("Modelfile").write_text(text, encoding="utf-8", newline="\n")
    if source.tokenizer.chat_template and not source.chat:
        log.info("The model has not learned its chat template. Run it with `llama-completion -no-cnv`.")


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
    error = require_same_logits(logits, logits_of(model, ids)[-1], type, "llama.cpp")
    log.info("llama.cpp gives logits within %.2g.", error)
    return error
