import base64
import json
import random
import textwrap
import unicodedata

import pytest

from glotta import UserError
from glotta.corpus.cleaning.line_breaks import line_breaks
from glotta.corpus.document import Document
from glotta.corpus.masking import masked
from tests.support import tiny
from tests.support.documents import prepared, prose, written

CLEAN = {f"clean {seed}": prose(seed) for seed in range(8)}
CHINESE = (
    "今天早上城里下了大雨，我们都留在家里。父亲在窗边看报纸，母亲在厨房里准备午饭，弟弟趴在地板上画一条很长的火车。"
)
THAI = "เช้านี้ฝนตกหนักมากในเมือง พวกเราทุกคนจึงอยู่บ้าน พ่ออ่านหนังสือพิมพ์อยู่ริมหน้าต่าง ส่วนแม่เตรียมอาหารกลางวันอยู่ในครัว"
HINDI = "आज सुबह शहर में तेज़ बारिश हुई, इसलिए हम सब घर पर ही रहे। पिताजी खिड़की के पास अख़बार पढ़ रहे थे और माँ खाना बना रही थीं।"
PERSIAN = "امروز صبح در شهر باران شدیدی می‌بارید و همهٔ ما در خانه ماندیم. پدرم کنار پنجره روزنامه می‌خواند."


def unwrapped(text):
    change = line_breaks(Document(text, "", format="text"))
    return change.text if change else text


def test_clean_text_in_any_script_comes_through_as_it_is(tmp_path):
    texts = CLEAN | {"zh": CHINESE, "th": THAI, "hi": HINDI, "fa": PERSIAN, "en": written("en")[0]}
    corpus = prepared(tmp_path, texts)
    assert (corpus.kept, corpus.removed, corpus.summary.language) == (texts, {}, "pt")
    assert "unless you give --language pt" in corpus.summary.about_language


def test_mojibake_is_repaired_and_text_is_composed(tmp_path):
    texts = {
        1: prose(1).encode().decode("latin-1"),
        2: unicodedata.normalize("NFD", prose(2)),
        3: "Um belo ﬁm de tarde, à beira do rio e da ponte velha.",
    }
    assert prepared(tmp_path, texts).kept == {1: prose(1), 2: prose(2), 3: texts[3].replace("ﬁ", "fi")}


@pytest.mark.parametrize("width", [50, 72, 100])
@pytest.mark.parametrize("indent", ["", "    "])
def test_wrapped_paragraphs_are_joined(width, indent):
    filled = (textwrap.fill(each, width, initial_indent=indent, subsequent_indent=indent) for each in written())
    assert unwrapped("\n\n".join(filled)) == "\n\n".join(written())


def test_wrapped_chinese_is_joined_without_spaces():
    assert unwrapped("\n".join(textwrap.wrap(CHINESE * 5, 30))) == CHINESE * 5


def test_korean_that_is_wrapped_within_words_is_mended():
    lots, words = random.Random(0), "오늘 아침에 도시에는 비가 많이 내려서 우리는 모두 집에 머물렀습니다"
    text = " ".join(lots.choices(words.split(), k=200))
    assert unwrapped("\n".join(text[start : start + 35].strip() for start in range(0, len(text), 35))) == text


def test_a_hyphen_goes_only_if_it_breaks_a_word():
    wrapped = (
        "A biblioteca da vila abre cedo, e quem lá entra vê logo a biblio-\n"
        "teca inteira. O guarda deu-lhe a chave numa segunda-feira e disse-\n"
        "lhe que voltasse quando pudesse, mas de preferência numa segunda-\n"
        "feira, porque nos outros dias a sala ficava quase sempre comple-\n"
        "tamente cheia de estudantes, e então a pequena e antiga bibliote-\n"
        "ca não tinha lugar."
    )
    assert [word for word in unwrapped(wrapped).split() if "-" in word] == [
        "deu-lhe",
        "segunda-feira",
        "disse-lhe",
        "segunda-feira,",
    ]
    assert "completamente" in unwrapped(wrapped)


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(textwrap.wrap(written()[0], 30)),
        "\n".join(line.capitalize() for line in textwrap.wrap(written()[0], 60)),
        " ".join(written()).replace(". ", ".\n"),
        "\n".join(f"- {line}" for line in textwrap.wrap(written()[0], 70)),
        "\n".join(f"{line:<60}   {number}" for number, line in enumerate(textwrap.wrap(written()[0], 55))),
        f"```\n{textwrap.fill(written()[0])}\n```",
    ],
    ids=["narrow verse", "verse", "sentences", "list", "table", "code"],
)
def test_lines_that_were_broken_on_purpose_stay(text):
    assert unwrapped(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Escreva a sala.2+x@mail.example.org.", "Escreva a email@example.com."),
        ("邮箱sala@example.cn或者8.8.8.8。", "邮箱email@example.com或者192.0.2.1。"),
        ("почта@пример.рф, 10.1.2.3:80", "email@example.com, 192.0.2.1:80"),
        ("de 2001:db8:85a3::8a2e:370:7334.", "de 2001:db8::1."),
        ("127.0.0.1, 255.255.255.0, 1.200.000.000, 1.2.3.4.5, 2020:10:30, @sala, std::map", None),
        ("8.1.6.1. dpkg-deb, version 3.9.8.0, R$ 1.250.120.100, logo@2x.png", None),
        ("2.1.3.4. Secção\nVeja 2.1.3.4 acima.", None),
    ],
)
def test_addresses_are_masked_and_their_lookalikes_are_not(text, expected):
    assert masked(text) == (expected or text)


def test_no_address_reaches_the_corpus_or_the_report_unless_it_is_kept(tmp_path):
    texts = {1: f"{prose(1)} Escreva a sala@example.net.".encode().decode("latin-1")}
    assert prepared(tmp_path, texts).kept[1].endswith("a email@example.com.")
    assert "sala@" not in (tmp_path / "corpus" / "report.html").read_text("utf-8")
    assert prepared(tmp_path, texts, keep="PII", restart=True).kept[1].endswith("a sala@example.net.")


def test_junk_and_repetition_go_with_their_reasons(tmp_path):
    lots = random.Random(0)
    bad = {
        "digits": " ".join(str(lots.randrange(10**6)) for _ in range(99)),
        "addresses": base64.encodebytes(lots.randbytes(600)).decode(),
        "broken": prose(20).replace("a", "\ufffd"),
        "menu": "\n".join(prose(21).split()[:40]).replace(".", ""),
        "letters": "Erro 404",
        "phrases": written()[0][:80] * 9,
        "words": " ".join(lots.choices(["compre", "barato", "casino", "agora", "ganhe", "dinheiro", "hoje"], k=150)),
    }
    corpus = prepared(tmp_path, CLEAN | bad)
    assert corpus.kept == CLEAN
    assert [cause for cause in bad if cause not in corpus.reasons[cause]] == []


def test_short_sentences_stay_in_a_corpus_of_such(tmp_path):
    texts = dict(enumerate(["Sim, vou.", *" ".join(written()[:5]).split(". ")]))
    assert prepared(tmp_path, texts).kept == texts


def test_other_languages_go_by_document_and_by_paragraph(tmp_path):
    english, own = written("en"), written()
    texts = {
        "foreign": english[0],
        "short lines": "\n".join(textwrap.wrap(english[1], 25)),
        "mixed": "\n\n".join([own[0], english[2], own[1]]),
        "mostly foreign": "\n".join([*english[3:6], own[2]]),
        "a saying": "\n".join([own[3], "To be or not to be", own[4]]),
        "chinese": CHINESE,
    }
    corpus = prepared(tmp_path, texts, language="POR")
    assert corpus.kept == {"mixed": f"{own[0]}\n\n{own[1]}", "mostly foreign": own[2], "a saying": texts["a saying"]}
    assert corpus.removed["mixed#language"]["text"] == english[2]
    assert corpus.reasons["foreign"] == "language: in en (English)"


def test_short_sentences_in_the_language_stay(tmp_path):
    texts = dict(enumerate(["И она покраснела за отца.", "Да, да.", "Он не знал."]))
    assert prepared(tmp_path, texts | {"en": "She was ashamed of her father."}, language="ru").kept == texts


def test_a_sample_stands_for_a_language_that_the_identifier_lacks(tmp_path):
    invented = {seed: tiny.foreign_text(200, seed) for seed in range(1, 9)}
    (tmp_path / "sample.txt").write_text(tiny.foreign_text(600), encoding="utf-8")
    russian = "Сегодня утром в городе шёл сильный дождь, и мы все остались дома. Отец читал газету у окна."
    corpus = prepared(tmp_path, invented | {"ru": russian, "pt": prose(0)}, language_sample=tmp_path / "sample.txt")
    assert list(corpus.kept) == list(invented)


def test_what_overlaps_an_evaluation_set_goes(tmp_path):
    question, option, sentence = written()[0], "O comboio partiu sem ninguém a bordo", written()[1]
    phrase = "a República Federativa do Brasil"
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "a.jsonl").write_text(json.dumps([{"premise": question, "choices": [phrase]}, {"q": option}]))
    (tmp_path / "tests" / "b.csv").write_text(f'frase;nota\n"{sentence}";1\n', encoding="utf-8")
    texts = {
        "part of an item": f"{prose(1)} {question[40:140].upper()}",
        "a short item": f"{prose(2)} {option}! {prose(3)}",
        "a phrase": f"{prose(4)} {question[:50]} {phrase}",
        "a book": f"{prose(5, 40)}\n{sentence}\n{prose(6, 40)}",
    }
    corpus = prepared(tmp_path, texts, exclude=tmp_path / "tests")
    assert corpus.kept == {"a phrase": texts["a phrase"], "a book": f"{prose(5, 40)}\n{prose(6, 40)}"}
    assert corpus.reasons["a book#excluded"] == "excluded: it overlaps b.csv"


def test_an_evaluation_set_that_cannot_be_read_is_refused_before_any_work(tmp_path):
    (tmp_path / "test.pdf").write_text("no PDF")
    with pytest.raises(UserError, match=r"--exclude: test.pdf: it is damaged"):
        prepared(tmp_path, CLEAN, exclude=tmp_path / "test.pdf")
    assert not (tmp_path / "corpus").exists()
