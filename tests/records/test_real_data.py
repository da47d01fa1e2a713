from collections import Counter
from pathlib import Path

import pytest

from glotta.recipe.schema import Source
from glotta.records.reading import read_records

SHARED = Path(__file__).parents[3] / "shared" / "data"


@pytest.mark.skipif(not SHARED.is_dir(), reason="the shared data is absent")
@pytest.mark.parametrize("path", sorted([*SHARED.glob("chat/*"), *SHARED.glob("text/*")]), ids=lambda path: path.name)
def test_real_data_reads_as_it_is(path):
    kinds = Counter(type(record).__name__ for record in read_records(Source(path=str(path))))
    chat_kind = "Pair" if path.stem == "preferences" else "Conversation"
    assert list(kinds) == ["Document" if path.parent.name == "text" else chat_kind]
