"""A teacher's predictions on disk. Each file is whole or absent, so scoring goes on where it was stopped."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from glotta.console import log
from glotta.data import Prediction, Segment
from glotta.storage import atomic, fingerprint

_OPEN_FILES = 256


class Predictions:
    """Those of one teacher, by the segment that each is for."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._places: dict[int, tuple[Path, slice]] = {}
        self._files: set[Path] = set()
        self._opened = lru_cache(_OPEN_FILES)(_open)
        self.refresh()

    def __contains__(self, segment: Segment) -> bool:
        return segment.key in self._places

    def __getitem__(self, segment: Segment) -> Prediction:
        path, rows = self._places[segment.key]
        file = self._opened(path)
        return Prediction(file.get_slice("ids")[rows], file.get_slice("log_probs")[rows])

    def refresh(self) -> None:
        """Takes in what has been written since, by any process."""
        for path in sorted(set(self.folder.glob("*.safetensors")) - self._files):
            try:
                keys, bounds = (self._opened(path).get_tensor(name).tolist() for name in ("keys", "bounds"))
            except (SafetensorError, FileNotFoundError):
                log.warning("%s is damaged, and is computed again.", path)
                path.unlink(missing_ok=True)
                continue
            self._files.add(path)
            self._places |= {key: (path, slice(*bounds[n : n + 2])) for n, key in enumerate(keys)}

    def add(self, segments: Sequence[Segment], predictions: Sequence[Prediction]) -> None:
        keys = [segment.key for segment in segments]
        tensors = {
            "keys": np.array(keys, np.int64),
            "bounds": np.cumsum([0, *(segment.targets for segment in segments)]),
            "ids": np.concatenate([each.ids for each in predictions]),
            "log_probs": np.concatenate([each.log_probs for each in predictions]),
        }
        self.folder.mkdir(parents=True, exist_ok=True)
        with (
            atomic.explaining_full_disk(self.folder, "Free space, or set GLOTTA_CACHE."),
            atomic.new_file(self.folder / f"{fingerprint(keys)}.safetensors") as draft,
        ):
            save_file(tensors, draft)


def _open(path: Path) -> Any:
    return safe_open(path, "np")
