"""The page of `glotta compare`, in Chromium."""

import json
import re
import shutil

import pytest
from scipy.stats import binomtest

import glotta
from glotta.records import Place, Prompt
from glotta.reporting import Answer, write_vote
from tests.support import tiny

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")
MARKUP = """</script><!--'"><img src=x onerror="console.error('ran')">&amp;"""


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as started:
        yield started.chromium.launch(executable_path=CHROMIUM)


def opened(browser, file, **options):
    page, complaints = browser.new_context(offline=True, **options).new_page(), []
    page.on("console", complaints.append)
    page.on("pageerror", complaints.append)
    page.goto(file.as_uri())
    return page, complaints


def test_ten_votes_survive_a_reload_and_their_download_trains_by_dpo(browser, base_model, recipe_for, tmp_path):
    models = [
        tiny.save_model(tmp_path / name, num_hidden_layers=layers) for name, layers in (("alpha", 1), ("beta", 2))
    ]
    prompts = tiny.write_jsonl(tmp_path / "prompts.jsonl", [{"prompt": f"the cat {n}"} for n in range(12)])
    options = {"max_new_tokens": 6, "system": "Be brief."}
    said = [
        {each["prompt"]: each["generated"].strip() for each in glotta.generate_file(model, prompts, **options)}
        for model in models
    ]
    page, complaints = opened(browser, glotta.compare(*models, prompts, output=tmp_path / "vote.html", **options))

    wanted, sides = [], []
    for number in range(10):
        assert not re.search("alpha|beta", page.inner_text("body"))
        prompt, winner = page.locator("#prompt .text").last.text_content(), int(number != 3)
        sides.append(side := [page.text_content(f"#answer{n}") for n in (1, 2)].index(said[winner][prompt]))
        page.keyboard.press("0")
        page.keyboard.press("Backspace")
        page.keyboard.press(("ArrowLeft", "2")[side])
        wanted.append((["Be brief.", prompt], said[winner][prompt], said[1 - winner][prompt]))
    assert set(sides) == {0, 1}
    assert [each[0][1] for each in wanted] != list(said[0])[:10]

    page.reload()
    assert page.inner_text("#place") == "11 of 12"
    page.click("#finish")
    low, high = binomtest(9, 10).proportion_ci(method="wilson")
    assert page.inner_text("#interval1") == f"Won 9 of 10. The 95% interval is {low:.1%} to {high:.1%}."
    assert re.search("beta. is better", page.inner_text("#verdict"))
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(file := tmp_path / download.value.suggested_filename)

    saved = [json.loads(line) for line in file.read_text("utf-8").split("\n")[:-1]]
    contents = [
        ([turn["content"] for turn in each["prompt"]], each["chosen"][0]["content"], each["rejected"][0]["content"])
        for each in saved
    ]
    assert contents == [each for each in wanted if all(text and "\0" not in text for text in each[1:])]
    recipe = recipe_for(data={"train": str(file)}, train={"objective": "dpo", "epochs": 2, "learning_rate": 1e-3})
    losses = tiny.curve(glotta.train(recipe))
    assert (glotta.check(recipe).examples, losses[-1] < losses[0], complaints) == (len(saved), True, [])


def test_on_a_phone_text_stays_text_runs_right_to_left_and_is_judged_by_touch(browser, tmp_path):
    arabic, messages = f"مرحبا بالعالم {MARKUP} " + "ا" * 200, [{"role": "user", "content": MARKUP}]
    answers = [[Answer(text=text, is_cut=False), Answer(text="alike", is_cut=False)] for text in (arabic, "")]
    write_vote(file := tmp_path / "vote.html", [MARKUP, "b"], [Prompt(Place("a"), {}, messages)] * 2, answers, seed=0)
    page, complaints = opened(browser, file, viewport={"width": 360, "height": 640}, has_touch=True, is_mobile=True)
    assert (page.text_content("#answer1"), page.inner_text("#place")) == (arabic, "1 of 1")
    assert page.evaluate("getComputedStyle(answer1).direction") == "rtl"
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.tap("#first")
    assert (page.inner_text("#model0"), page.inner_text("#verdict")) == (MARKUP, "No clear difference.")
    assert "an answer is empty" in page.inner_text("#counts")
    assert (page.is_disabled("#save"), page.locator("img").count(), complaints) == (True, 0, [])


@pytest.mark.parametrize(("output", "cause"), [("prompts.txt", "ends in .html"), ("vote.html", "every prompt alike")])
def test_a_page_that_would_overwrite_data_or_have_nothing_to_judge_is_refused(base_model, tmp_path, cli, output, cause):
    (prompts := tmp_path / "prompts.txt").write_text("the cat\n")
    status, _, said = cli(
        "compare", base_model(), base_model(), "--data", prompts, "--output", tmp_path / output, "--max-new-tokens", 2
    )
    assert (status, cause in said, list(tmp_path.iterdir())) == (2, True, [prompts])
