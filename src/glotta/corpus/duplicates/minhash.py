"""Near duplicates by datatrove's MinHash, with FineWeb's 14 buckets of 8 hashes, over shingles of letters."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from datatrove.pipeline.dedup import MinhashConfig, MinhashDedupBuckets, MinhashDedupSignature
from datatrove.utils.word_tokenizers import WordTokenizer
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from glotta.corpus.document import Document
from glotta.corpus.duplicates.keys import POSITION
from glotta.corpus.duplicates.matching import Matches
from glotta.corpus.letters import letters_of
from glotta.corpus.running.executors import Stage, data_folder
from glotta.corpus.running.shards import new_file, shard_at
from glotta.corpus.running.tables import columns, open_table, write_table

_CONFIG = MinhashConfig()
_ONE_IN = 4  # about a shingle for each word
_LEAST_SHINGLES = 8
_AT_ONCE = 4096


class _NoWords(WordTokenizer):
    """The signature step asks for a tokenizer, and its default would download one."""

    word_tokenize = sent_tokenize = span_tokenize = NotImplemented


class _Signature(MinhashDedupSignature):
    def get_shingles(self, text: str) -> np.ndarray:
        letters = letters_of(text)
        shingles = letters.shingles[letters.sampled(_ONE_IN), None]
        return shingles if len(shingles) >= _LEAST_SHINGLES else shingles[:0]

    def get_signature(self, shingles: np.ndarray) -> list[list[int]]:
        """In blocks, since a book's would take gigabytes."""
        signature = super().get_signature
        blocks = [signature(shingles[start : start + _AT_ONCE]) for start in range(0, len(shingles), _AT_ONCE)]
        return np.array(blocks, np.uint64).min(axis=0).tolist()


@dataclass(frozen=True)
class MinHash:
    folder: Path

    def sign(self, documents: Iterable[Document], rank: int, world_size: int) -> None:
        keys = []

        def noted() -> Iterator[Document]:
            for document in documents:
                keys.append(document.key)
                yield document

        _Signature(data_folder(self.folder / "signatures"), _CONFIG, _NoWords()).run(noted(), rank, world_size)
        with new_file(shard_at(self.folder / "keys", rank, ".npy")) as draft, draft.open("wb") as file:
            np.save(file, np.array(keys, np.uint64))

    def stages(self) -> list[Stage]:
        return [
            Stage("Comparing signatures", [self._pair], _CONFIG.num_buckets, is_light=True),
            Stage("Clustering", [self._cluster], 1),
        ]

    def matches(self) -> Matches:
        return Matches(self.folder / "matches")

    def _pair(self, data: None, rank: int, world_size: int) -> None:
        with suppress(ImportError, ValueError):  # the step opens a file for each shard
            import resource

            resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        folders = (data_folder(self.folder / name) for name in ("signatures", "pairs"))
        MinhashDedupBuckets(*folders, config=_CONFIG, lines_to_buffer=64).run(None, rank, world_size)

    def _cluster(self, data: None, rank: int, world_size: int) -> None:
        """Joins the pairs into clusters. datatrove's own step would keep any one of each, and not the best."""
        files = sorted((self.folder / "pairs").glob("*.dups"))
        pairs = np.unique(np.concatenate([np.fromfile(file, "<u4").reshape(-1, 4) for file in files]), axis=0)
        shards, places = pairs.reshape(-1, 2).T
        ends = np.zeros(len(shards), np.uint64)
        for shard in np.unique(shards):
            ends[shards == shard] = open_table(shard_at(self.folder / "keys", shard, ".npy"))[places[shards == shard]]
        keys, nodes = np.unique(ends, return_inverse=True)
        graph = coo_array((np.ones(len(pairs), bool), (nodes[::2], nodes[1::2])), shape=(len(keys), len(keys)))
        clusters = connected_components(graph, directed=False)[1]
        best = keys[np.unique(clusters, return_index=True)[1]][clusters]
        write_table(shard_at(self.folder / "matches", 0, ".npy"), [columns(keys & np.uint64(POSITION), 0, best)], 3)
