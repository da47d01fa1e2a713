"""The local files that a recipe reads, which its run must neither move nor overwrite."""

from collections.abc import Iterator
from pathlib import Path

from glotta.recipe import BUILT_IN_TEMPLATES, Recipe
from glotta.records import local_files
from glotta.runs import local_model_files


def input_files(recipe: Recipe) -> Iterator[tuple[str, Path]]:
    """Each file or folder, after the key that names it."""
    model, data = recipe.model, recipe.data
    for key, name in (("model.base", model.base), ("model.tokenizer", model.tokenizer)):
        yield from ((key, path) for path in (local_model_files(name) if name else ()))
    for teacher in (source.teacher for source in data.sources if source.teacher):
        yield from (("A teacher", path) for path in local_model_files(teacher))
    template = None if data.template in BUILT_IN_TEMPLATES else data.template
    files = {"model.config": model.config, "data.template": template, "log.env_file": recipe.log.env_file}
    yield from ((key, Path(file)) for key, file in files.items() if isinstance(file, str))
    for key, sources in (("data.train", data.train), ("data.validation", data.validation)):
        for source in sources if isinstance(sources, list) else ():
            yield from ((key, path) for path in local_files(source))
    yield from (("eval", path) for each in recipe.eval for path in local_files(each.data))
