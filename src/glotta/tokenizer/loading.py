"""Opening a tokenizer, and making sure that it will be the same one when it is opened again."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from glotta.console import log
from glotta.errors import UserError, first_line
from glotta.runs import hub, opening
from glotta.storage import read_json, write_json
from glotta.tokenizer.pipeline import Pipeline, pipeline_of
from glotta.tokenizer.sentencepiece_model import as_sentencepiece

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedTokenizerBase


_PIPELINE_STEPS = ("normalizer", "pre_tokenizer")


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Silence transformers' progress bars and warnings, around calls whose outcome glotta checks and reports."""
    from transformers.utils import logging as transformers_logging

    verbosity, bars = transformers_logging.get_verbosity(), transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    # Saving a model imports DeepSpeed wherever that is installed, and it then writes to standard output.
    deepspeed = logging.getLogger("DeepSpeed")
    was_disabled, deepspeed.disabled = deepspeed.disabled, True
    try:
        yield
    finally:
        deepspeed.disabled = was_disabled
        transformers_logging.set_verbosity(verbosity)
        if bars:
            transformers_logging.enable_progress_bar()


def load_tokenizer(name: str, *, trust_remote_code: bool = False) -> PreTrainedTokenizerBase:
    from transformers import AutoTokenizer  # it imports PyTorch, which the rest of this package does without

    remedy = "Set model.tokenizer to a folder or hub id that has a tokenizer.json or a tokenizer.model."
    with opening(name, trust_remote_code=trust_remote_code) as location, quiet_transformers():
        if not Path(name).is_dir() and hub.is_away():
            remedy = "The cached copy may be incomplete. Run this again when the hub answers."
        try:
            tokenizer = AutoTokenizer.from_pretrained(**location, trust_remote_code=trust_remote_code)
        except Exception as error:  # the Rust library raises a bare Exception
            raise UserError(f"{name}: its tokenizer cannot be opened: {first_line(error)}", f"{remedy}") from None
    tokenizer.init_kwargs.pop("local_files_only", None)  # or it would be saved
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UserError(f"{name}: {type(tokenizer).__name__} is not built on the tokenizers library.", f"{remedy}")
    if len(tokenizer) <= len(tokenizer.get_added_vocab()) + 1:  # without files, transformers makes an empty one
        raise UserError(f"{name} has no tokenizer files.", f"{remedy}")
    return as_sentencepiece(tokenizer, name)


def as_reloaded(
    tokenizer: PreTrainedTokenizerBase, config: PreTrainedConfig, *, trust_remote_code: bool
) -> PreTrainedTokenizerBase:
    """The tokenizer that `AutoTokenizer` will return from the trained model's folder.

    Beside some configs it replaces parts of the saved pipeline, and training must see the ids that inference will.
    """
    with tempfile.TemporaryDirectory() as folder, quiet_transformers():
        tokenizer.save_pretrained(folder)
        config.save_pretrained(folder)
        reloaded = load_tokenizer(folder, trust_remote_code=trust_remote_code)
    given, found = pipeline_of(tokenizer), pipeline_of(reloaded)
    if given["model"]["type"] != found["model"]["type"]:
        raise UserError(
            f"Beside a {config.model_type} model, transformers would open this {given['model']['type']} tokenizer as "
            f"{found['model']['type']}, and garble the text.",
            "Choose another tokenizer or architecture.",
        )
    if replaced := [step.replace("_", "-") for step in _PIPELINE_STEPS if given[step] != found[step]]:
        log.warning(
            "Beside a %s model, transformers replaces this tokenizer's %s with that of %s. glotta uses the "
            "replacement too, so that the saved model gets the same ids.",
            config.model_type,
            " and ".join(replaced),
            type(reloaded).__name__,
        )
    return reloaded


def with_pipeline(
    tokenizer: PreTrainedTokenizerBase, pipeline: Pipeline, config: PreTrainedConfig, *, trust_remote_code: bool
) -> PreTrainedTokenizerBase:
    """`tokenizer` with its definition replaced by `pipeline`, as it reloads beside `config`.

    Some configs force their own pre-tokenizer.
    """
    with tempfile.TemporaryDirectory() as name, quiet_transformers():
        folder = Path(name)
        tokenizer.save_pretrained(folder)
        config.save_pretrained(folder)
        for outdated in set(tokenizer.vocab_files_names.values()):
            (folder / outdated).unlink(missing_ok=True)
        write_json(folder / "tokenizer.json", pipeline)
        # A model's own tokenizer class has its pre-tokenizer built in, so another one needs the generic class.
        if pipeline["pre_tokenizer"] != pipeline_of(tokenizer)["pre_tokenizer"]:
            settings = read_json(folder / "tokenizer_config.json") | {"tokenizer_class": "PreTrainedTokenizerFast"}
            settings.pop("auto_map", None)
            write_json(folder / "tokenizer_config.json", settings)
        return load_tokenizer(name, trust_remote_code=trust_remote_code)
