"""`glotta init`."""

import os
from collections.abc import Callable
from pathlib import Path

from glotta.api.scope import command_scope
from glotta.console import log
from glotta.data import Excerpt, read_excerpt
from glotta.errors import UserError, first_line
from glotta.recipe import Base, Source, anchored, default_base, inline, starter_recipe
from glotta.runs import ModelFiles, locate_model
from glotta.storage import read_json

_BYTES_PER_TOKEN = 2.5  # on the safe side for most scripts


@command_scope()
def init(data: str | os.PathLike[str], base: str | os.PathLike[str] | None = None) -> str:
    """A recipe for `data`, as commented YAML. Reads the start of the data, and none of the base's weights.

    `data` is a file, a folder, a glob or a hub data set. `base` is a hub id, or a model, adapter or run folder.
    """
    excerpt = _excerpt(os.fspath(data))
    assert excerpt.kind
    name = base or default_base(excerpt.kind)
    try:
        files = locate_model(name)
    except UserError as error:
        if base:
            raise
        log.warning("%s Lengths are guessed from the size of the text.", first_line(error))
        return starter_recipe(excerpt.survey(_guess_tokens), Base(str(name), is_default=True))
    facts = _describe(files, is_default=not base)
    if facts.is_masked and excerpt.kind != "document":
        raise UserError(f"{name} is a masked model, which cannot learn from {excerpt.kind}s.", "Give a causal one.")
    return starter_recipe(excerpt.survey(_token_counter(files)), facts)


def _excerpt(data: str) -> Excerpt:
    if not data:
        raise UserError("DATA is empty.", "Give a file, a folder, a glob or hf://datasets/OWNER/NAME.")
    path = anchored(data, Path.cwd(), "data.train")
    try:
        return read_excerpt(Source(path=path))
    except UserError as error:
        # These remedies name a key of a source, and there is no recipe yet to put it in.
        remedy = str(error).partition("\n")[2]
        if not (key := next((key for key in ("columns", "encoding", "subset", "split") if key in remedy), None)):
            raise
        recipe = (
            f"  output: runs/first\n  model: {{base: {default_base('conversation')}}}\n"
            f"  data: {{train: {{path: {inline(path)}, {key}: ...}}}}"
        )
        raise UserError(f"{error}\nA recipe to start from:\n{recipe}") from None


def _describe(files: ModelFiles, *, is_default: bool) -> Base:
    path = files.full_model.folder / "config.json"
    try:
        config = read_json(path)
    except ValueError as error:
        raise UserError(f"{path}: not valid JSON: {first_line(error)}.", "Give another base.") from None
    text = config.get("text_config") or config
    context = text.get("max_position_embeddings") or text.get("n_positions") or text.get("max_seq_len")
    is_masked = any(name.endswith("ForMaskedLM") for name in config.get("architectures") or ())
    return Base(files.name, is_default, context, is_adapter=files.base is not None, is_masked=is_masked)


def _token_counter(files: ModelFiles) -> Callable[[str], int]:
    from tokenizers import Tokenizer  # not through transformers, which would import torch

    folder = files.folder if files.tokenizer_name == files.name else files.full_model.folder
    try:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    except Exception:  # the Rust library raises a bare Exception
        log.warning("%s has no usable tokenizer.json, so lengths are guessed from the size of the text.", files.name)
        return _guess_tokens
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))


def _guess_tokens(text: str) -> int:
    return round(len(text.encode()) / _BYTES_PER_TOKEN)
