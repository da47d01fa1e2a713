import json

import pytest
from pydantic import ValidationError

from glotta.errors import UserError
from glotta.recipe.schema import Source
from tests.support.records import shown

RUSSIAN = "Вчера мы долго гуляли по старому городу, а вечером пили чай и говорили о том, как быстро проходит лето."
LEGACY = [
    ("cp1251", RUSSIAN),
    ("koi8-r", RUSSIAN),
    ("cp1252", "Não há razão para pressa: amanhã, às três, você verá a exposição que o avô começou a organizar."),
    ("cp1250", "Wczoraj długo spacerowaliśmy po mieście, a później piliśmy herbatę i mówiliśmy, że już jesień."),
    (
        "cp1258",
        "Hôm qua chúng tôi đi da\u0323o râ\u0301t lâu trong phô\u0301 cô\u0309, rô\u0300i ăn cơm vơ\u0301i me\u0323.",
    ),
    ("gb18030", "昨天我们在老城里走了很久，晚上一边喝茶一边说，这个夏天过得真快，大家都还没有来得及好好休息。"),
]
LAYOUTS = {
    "a.txt": lambda text: text,
    "a.jsonl": lambda text: json.dumps({"text": text}, ensure_ascii=False) + "\r\n",
    "a.json": lambda text: json.dumps([{"text": text}], ensure_ascii=False, indent=1),
}


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("text", [RUSSIAN, "hello", "你好，世界。 再见"])
def test_unicode_in_any_form_reads_the_same(read, name, text):
    content = LAYOUTS[name](text)
    for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"):
        assert shown(read(name, ("\ufeff" + content).encode(encoding))) == [text]
    for encoding in ("utf-16-le", "utf-16-be"):
        assert shown(read(name, content.encode(encoding))) == [text]


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize(("encoding", "text"), LEGACY, ids=[encoding for encoding, _ in LEGACY])
def test_a_legacy_encoding_is_refused_by_name_and_read_when_named(read, name, encoding, text):
    content = LAYOUTS[name](text).encode(encoding)
    with pytest.raises(UserError, match="is not UTF-8 text") as caught:
        read(name, content)
    [suggestion] = [line for line in caught.value.remedy.splitlines() if line.startswith(f"  encoding: {encoding} ")]
    assert text[:20] in suggestion
    assert shown(read(name, content, encoding=encoding)) == [text]


@pytest.mark.parametrize(("encoding", "text"), LEGACY, ids=[encoding for encoding, _ in LEGACY])
@pytest.mark.parametrize("lead", [100_000, 100_001])
def test_a_legacy_encoding_is_named_when_it_shows_late_in_a_long_file(read, encoding, text, lead):
    with pytest.raises(UserError, match=f"encoding: {encoding} "):
        read("a.txt", ("x" * lead + f" {text}" * 2000).encode(encoding))


def test_a_named_encoding_does_not_garble_a_file_in_utf8(read):
    text = "plain " * 30_000 + RUSSIAN
    assert shown(read("a.txt", text, encoding="cp1251")) == [text]


def test_bytes_that_the_named_encoding_lacks_are_an_error(read):
    with pytest.raises(UserError, match=r"a\.txt is not valid ascii text.*\n.*\n  encoding: cp1251"):
        read("a.txt", RUSSIAN.encode("cp1251"), encoding="ascii")


def test_an_encoding_must_be_a_text_codec():
    assert Source(path="a", encoding="Windows-1251").encoding == "cp1251"
    for name in ("cyrilic", "base64"):
        with pytest.raises(ValidationError, match="is not an encoding"):
            Source(path="a", encoding=name)
