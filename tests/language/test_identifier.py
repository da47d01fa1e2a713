from pathlib import Path

import pytest

from glotta import UserError
from glotta.language import Language, Wanted, identify, main_languages
from glotta.records import Texts
from tests.support import tiny

NEWS = tiny.REPOSITORY.parent / "shared" / "data" / "eval" / "ntrex"
needs_news = pytest.mark.skipif(not NEWS.exists(), reason="there is no shared data")
RUSSIAN, ENGLISH = "Сегодня утром в городе шёл сильный дождь.", "It rained hard in the town this morning."


def news(code):
    return (NEWS / f"{code}.txt").read_text("utf-8").splitlines()


def sampled(text, folder):
    Path(folder, "sample.txt").write_text(text, encoding="utf-8")
    return Wanted.of(None, Texts.of(folder / "sample.txt", skip_bad_records=False))


@pytest.mark.parametrize("text", ["", "  ", "12 + 30 = 42", "!!!"])
def test_a_text_without_letters_is_in_no_language(text):
    assert identify(text) is None


def test_the_main_languages_leave_out_a_sprinkling():
    assert [each.code for each in main_languages([RUSSIAN] * 9 + [ENGLISH])] == ["ru"]
    assert [each.code for each in main_languages([RUSSIAN, ENGLISH, ENGLISH])] == ["en", "ru"]


def test_a_variety_that_the_identifier_lacks_stands_for_its_macrolanguage_and_says_so(capsys):
    assert Wanted.of(Language.of("cmn"), None).accepts("今天早上城里下了大雨，我们都留在家里。")
    assert "only as part of zh" in capsys.readouterr().err


def test_an_unknown_language_and_a_short_sample_are_refused_with_the_remedy(tmp_path):
    with pytest.raises(UserError, match=r"(?s)does not know udm \(Udmurt\).*--language-sample"):
        Wanted.of(Language.of("udm"), None)
    with pytest.raises(UserError, match="too few"):
        sampled("Ӟеч буресь!", tmp_path)


@needs_news
@pytest.mark.parametrize(
    "respelling",
    [str.maketrans("оиеывб", "ӧӥэуӵп"), {0x430 + n: 0x1C5A + n % 30 for n in range(32)}],
    ids=["a-relative-of-russian", "an-unseen-script"],
)
def test_a_few_pages_set_a_language_apart_from_the_known_ones(tmp_path, respelling):
    lines = [line.lower().translate(respelling) for line in news("ru")]
    wanted = sampled("\n".join(lines[:50]), tmp_path)
    assert sum(map(wanted.accepts, lines[300:500])) >= 196
    assert sum(wanted.accepts(line) for code in ("ru", "en", "zh") for line in news(code)[300:500]) <= 3


@needs_news
def test_a_sample_in_a_known_language_stands_for_that_language(tmp_path, capsys):
    wanted = sampled("\n".join(news("pt")[:60]), tmp_path)
    assert sum(map(wanted.accepts, news("pt")[300:500])) >= 196
    assert "much like pt" in capsys.readouterr().err


def test_indonesian_is_not_malay():
    assert not Language.of("ms").includes(Language.of("id"))
