"""The folder that --output names, which appears only once everything in it is written and checked."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from glotta.errors import UserError, first_line
from glotta.storage.atomic import explaining_full_disk, new_folder


@contextmanager
def output_folder(output: Path) -> Iterator[Path]:
    """Yield a draft folder that becomes `output` when the block completes. `output` must be absent or empty."""
    try:
        _require_empty(output)
        with explaining_full_disk(output, "Free space, or give another --output."), new_folder(output) as draft:
            yield draft
            _require_empty(output)  # publishing would replace whatever was put there meanwhile
    except OSError as error:
        cause = error.strerror or first_line(error)
        raise UserError(f"{output} cannot be written: {cause}.", "Give another --output.") from None


def _require_empty(output: Path) -> None:
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UserError(f"{output} exists and is not an empty folder.", "Give another --output, or remove it.")
