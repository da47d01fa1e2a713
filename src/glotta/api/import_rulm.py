"""`glotta import rulm`."""

import os
from pathlib import Path

from glotta.recipe import anchored, translate


def import_rulm(config: str | os.PathLike[str], *, train: str | os.PathLike[str], val: str | os.PathLike[str]) -> str:
    """The recipe that trains as rulm's `config` does, as commented YAML. Opens neither the model nor the data.

    What has no counterpart is named in the recipe's comments and in the log.
    """
    sources = (anchored(os.fspath(path), Path.cwd(), "data.train") for path in (train, val))
    return translate(Path(config), *sources)
