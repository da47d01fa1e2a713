"""Where a path leads, and what it passes through on the way."""

import os
from collections.abc import Iterator
from pathlib import Path


def real_path(path: str | os.PathLike[str]) -> Path:
    """The absolute path without links or "~". Unlike `Path.resolve`, this does not raise on links that form a loop."""
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111 - Path raises on an unknown ~name


def places_needed(path: Path) -> Iterator[Path]:
    """The real place of `path` and of each link on the way to it. If one of them moves, `path` no longer opens."""
    yield real_path(path)
    pending, seen = [path.absolute()], set()
    while pending:
        for part in (last := pending.pop(), *last.parents):
            if os.path.islink(part) and (link := real_path(part.parent) / part.name) not in seen:  # noqa: PTH114
                seen.add(link)
                pending.append(link.parent / link.readlink())
                yield link
