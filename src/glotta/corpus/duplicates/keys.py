"""A document's key: one number that says where it is, and that is lowest for the copy to keep.

From its highest bits down, it has the format, the length, the shard and the place in that. So of two copies, that
with the more reliable text is kept, then the longer, and then the earlier.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from glotta.corpus.document import Document
from glotta.corpus.letters import letters_of
from glotta.corpus.running.shards import new_file, shard_at

PLACE_BITS = 20
POSITION_BITS = 42  # the shard and the place
POSITION = (1 << POSITION_BITS) - 1

_LENGTH_BITS = 20
_FORMATS = {"book": 0, "html": 0, "wikitext": 0, "pdf": 2}  # paragraphs are marked in some, and guessed in a PDF


def keyed(work: Path, documents: Iterable[Document], rank: int, world_size: int) -> Iterator[Document]:
    """The step that gives each document its key, and stores the ids by which `name_of` calls them."""
    ids = []
    for place, document in enumerate(documents):
        shortness = max((1 << _LENGTH_BITS) - 1 - len(letters_of(document.text)) // 32, 0)
        preference = _FORMATS.get(document.format, 1) << _LENGTH_BITS | shortness
        document.key = preference << POSITION_BITS | rank << PLACE_BITS | place
        ids.append(str(document.id).encode(errors="replace"))
        yield document
    table = pa.table({"id": pa.array(ids, pa.large_string())})
    with new_file(shard_at(work / "ids", rank, ".arrow")) as draft, pa.ipc.new_file(str(draft), table.schema) as file:
        file.write(table)


def shard_of(key: int) -> int:
    return (key & POSITION) >> PLACE_BITS


def name_of(work: Path, key: int) -> str:
    with pa.memory_map(str(shard_at(work / "ids", shard_of(key), ".arrow"))) as file:
        return pa.ipc.open_file(file).get_batch(0)[0][key & ((1 << PLACE_BITS) - 1)].as_py()
