import json
import shutil
import subprocess
import sys

import pytest

import glotta
from glotta.reporting.curves import MOST_POINTS, curve, speed_of
from glotta.training.progress import report_inputs
from tests.support import tiny
from tests.support.pages import Page

FIXTURE = tiny.REPOSITORY / "tests" / "fixtures" / "format-1"


@pytest.fixture
def old_runs(tmp_path):
    return [shutil.copytree(FIXTURE / name, tmp_path / name) for name in ("lora-chat", "sharded-mixture")]


def test_a_run_ends_with_a_report_of_its_metrics_and_of_what_check_says(recipe_for):
    recipe = recipe_for(tiny.chats(24), data={"validation": 3, "max_length": 64})
    run, preview = glotta.train(recipe), glotta.check(recipe, show=4)
    page = Page(run.folder / "report.html")
    assert page.lines(0)["training"]["y"] == pytest.approx(tiny.curve(run), rel=1e-4)
    assert page.lines(0)["validation"]["y"] == pytest.approx(tiny.curve(run, "val_loss"), rel=1e-4)
    assert page.lines(1)["run"]["y"] == pytest.approx(tiny.curve(run, "lr"), rel=1e-4)
    assert page.figures[-1]["traces"][0]["y"] == [each.records for each in preview.lengths[0].histogram]
    assert preview.dropped
    assert f"cut and {preview.dropped} dropped" in page.text
    assert page.marked[1:] == [text for sample in preview.samples for text in tiny.targets(sample)]
    assert not [tag for tag, attributes in page.tags if {"src", "href"} & attributes.keys()]


def test_lengths_of_a_large_store_are_measured_at_its_start_and_the_report_says_so(recipe_for, monkeypatch):
    monkeypatch.setattr(report_inputs, "_MEASURED_RECORDS", 5)
    text = Page(glotta.train(recipe_for(tiny.documents(9), train={"steps": 1})).folder / "report.html").text
    assert "Lengths of 5 documents" in text
    assert "measured at the start" in text


def test_both_sides_of_a_pair_are_shown(recipe_for):
    pairs = [{"prompt": f"the {word}", "chosen": "green river", "rejected": "small stone"} for word in tiny.WORDS[:4]]
    run = glotta.train(recipe_for(pairs, train={"objective": "dpo", "steps": 1}))
    assert Page(run.folder / "report.html").marked[1:3] == ["green river<|im_end|>", "small stone<|im_end|>"]


def test_an_unfinished_run_of_format_1_is_reported_without_torch(old_runs):
    script = "import sys, glotta; glotta.report(sys.argv[1]); assert not {'torch', 'plotly'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script, old_runs[1]], check=True)
    page = Page(old_runs[1] / "report.html")
    assert page.lines(0)["training"]["y"] == pytest.approx(tiny.curve(old_runs[1]), rel=1e-4)
    assert "Not finished" in page.text


def test_several_runs_are_overlaid_and_their_recipes_compared(old_runs, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("report", *old_runs)[:2] == (0, f"{tmp_path / 'report.html'}\n")
    page = Page(tmp_path / "report.html")
    assert {"lora-chat: training", "sharded-mixture: training"} <= page.lines(0).keys()
    assert "lora.rank" in page.text


def test_runs_of_the_same_name_are_told_apart(old_runs, tmp_path):
    twins = [shutil.copytree(old_runs[0], tmp_path / parent / "run") for parent in "ab"]
    page = Page(glotta.report(twins, tmp_path / "new" / "both.html"))
    assert {"a/run: training", "b/run: training"} <= page.lines(0).keys()


def test_a_run_with_no_step_yet_and_a_damaged_description_is_reported(old_runs, cli):
    (old_runs[1] / "metrics.jsonl").write_text('{"step": 1, "lo')
    (old_runs[1] / "data.json").write_text("{")
    status, _, error = cli("report", old_runs[1])
    assert (status, "data.json cannot be read" in error) == (0, True)
    assert "No step has been logged yet" in Page(old_runs[1] / "report.html").text


def test_mistakes_exit_with_their_cause(old_runs, cli, tmp_path):
    for arguments, cause in [
        ([tmp_path / "absent"], "there is no such folder"),
        ([tmp_path], "it has no run.json"),
        ([old_runs[0], "--output", tmp_path], "is not a file"),
        ([old_runs[0], "--output", old_runs[0] / "run.json" / "report.html"], "cannot be written"),
    ]:
        status, _, error = cli("report", *arguments)
        assert (status, cause in error) == (2, True)


def test_a_report_that_fails_is_a_warning_and_the_run_is_finished(recipe_for, cli, monkeypatch, tmp_path):
    monkeypatch.setattr("glotta.reporting.page.find_spec", lambda name: None)
    status, _, error = cli("train", recipe_for(train={"steps": 1}))
    assert (status, "Warning: There is no report: The report needs plotly" in error) == (0, True)
    assert json.loads((tmp_path / "run" / "run.json").read_text())["finished"]


def test_a_million_steps_are_thinned_without_losing_the_ends_or_a_spike():
    special = {1: 9.0, 123_456: 50.0, 500_000: None, 1_000_000: 0.5}
    thinned = curve((step, special.get(step, 1.0)) for step in range(1, 1_000_001))
    assert len(thinned.steps) == MOST_POINTS
    assert (thinned.steps[0], thinned.values[0], thinned.steps[-1], thinned.values[-1]) == (1, 9, 1_000_000, 0.5)
    assert max(thinned.band[1]) == 50


def test_speed_is_that_of_each_interval():
    lines = [{"step": 1, "tokens": 100, "seconds": 2.0}, {"step": 10, "tokens": 1000, "seconds": 5.0}]
    assert speed_of(lines).values == [50, 300]
