"""`glotta init`."""

import os
from dataclasses import replace
from pathlib import Path

from glotta.api.command.interim import with_model_files
from glotta.api.command.scope import command_scope
from glotta.console import log
from glotta.data import Excerpt, describe_base, guess_tokens, read_excerpt, token_counter
from glotta.errors import UserError
from glotta.recipe import Base, Source, anchored, default_base, inline, starter_recipe
from glotta.records import ColumnNames, SourceError, UnknownFormat, parse_columns
from glotta.runs import is_interim, locate_model


@command_scope()
def init(
    data: str | os.PathLike[str], base: str | os.PathLike[str] | None = None, *, columns: ColumnNames = None
) -> str:
    """Returns a recipe for `data`, as commented YAML. Reads the start of the data, and none of the base's weights.

    `data` is a file, a folder, a glob or a hub data set. `base` is any MODEL, such as a hub id or a run.
    `columns` gives the file's name for each key, as in a source.
    """
    excerpt = _excerpt(os.fspath(data), parse_columns(columns), base)
    name = base or default_base(excerpt.kind)
    try:
        files = locate_model(with_model_files(name))
    except UserError as error:
        if base:
            raise
        log.warning("%s Lengths are guessed from the size of the text.", error.problem)
        return starter_recipe(excerpt.survey(guess_tokens), Base(str(name), is_default=True))
    facts = describe_base(files, is_default=not base)
    if is_interim(name):  # whose files last only for this command
        facts = replace(facts, name=str(Path(name).expanduser().absolute()))
    if facts.is_masked and excerpt.kind != "document":
        raise UserError(f"{name} is a masked model, which cannot learn from {excerpt.kind}s.", "Give a causal one.")
    return starter_recipe(excerpt.survey(token_counter(files)), facts)


def _excerpt(data: str, columns: dict[str, str] | None, base: str | os.PathLike[str] | None) -> Excerpt:
    if not data:
        raise UserError("DATA is empty.", "Give a file, a folder, a glob or hf://datasets/OWNER/NAME.")
    path = anchored(data, Path.cwd(), "data.train")
    try:
        return read_excerpt(Source(path=path, columns=columns))
    except UnknownFormat as error:
        raise UserError(error.problem, error.remedy_by_flag) from None
    except SourceError as error:
        if not error.key or (error.key == "columns" and columns):
            raise
        # The remedy names a key of a source, and there is no recipe yet to put it in.
        name = anchored(os.fspath(base or default_base("conversation")), Path.cwd(), "model.base")
        recipe = (
            f"  output: runs/first\n  model: {{base: {inline(name)}}}\n"
            f"  data: {{train: {{path: {inline(path)}, {error.key}: ...}}}}"
        )
        raise UserError(error.problem, f"{error.remedy}\nA recipe to start from:\n{recipe}") from None
