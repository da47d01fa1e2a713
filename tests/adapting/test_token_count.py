import pytest

from glotta.adapting.token_count import choose_count
from glotta.records.types import Document
from glotta.tokenizer.learning.extension import learn_extension
from glotta.tokenizer.learning.text_sample import draw_sample
from glotta.tokenizer.pipeline import pipeline_of
from glotta.tokenizer.spelling import Spelling
from tests.support import tiny


def chooser(text):
    tokenizer = tiny.tokenizer()
    extension = learn_extension(pipeline_of(tokenizer), Spelling(tokenizer), draw_sample([Document(None, [text])]), 500)
    size = len(tokenizer(text).input_ids)
    return (
        extension,
        size,
        lambda budget, asked=None, copies=1e4: choose_count(extension, size, copies * size, budget, asked),
    )


def test_a_larger_budget_pays_for_more_tokens_unless_it_only_repeats_the_text():
    _, _, choose = chooser(tiny.foreign_text())
    counts = [choose(budget).count for budget in (1e3, 1e5, 1e6, 1e8)]
    assert 0 == counts[0] < counts[1] < counts[2] < counts[3]
    assert "training is too short" in choose(1e3).reason
    assert choose(1e8, copies=10).count == choose(None, copies=10).count < counts[3]


def test_the_promised_saving_is_the_real_one():
    extension, size, choose = chooser(text := tiny.foreign_text())
    choice = choose(1000, asked=80)
    assert choice.saving == pytest.approx(1 - len(extension.first(80).tokenizer().encode(text)) / size, abs=0.01)
    assert "to cost quality" in choice.reason


def test_a_language_that_the_tokenizer_knows_gets_no_tokens():
    _, _, choose = chooser(" ".join(document["text"] for document in tiny.documents(50)))
    assert choose(1e9).count == 0
    assert "by under 10%" in choose(1e9).reason
