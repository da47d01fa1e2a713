"""Whatever the first release offered is still there, and trains the same. A release may only add to it."""

import json

import pytest

import glotta
from tests.released import observe

RELEASED = json.loads((observe.FIXTURES / "released.json").read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    observe.prepare(folder := tmp_path_factory.mktemp("released"))
    return folder


def test_every_name_is_still_exported():
    assert set(RELEASED["names"]["glotta"]) <= {name for name in glotta.__all__ if hasattr(glotta, name)}


def test_errors_are_raised_and_caught_as_before():
    error = glotta.UserError("A mistake.\nA remedy.")
    assert isinstance(error, glotta.GlottaError)
    assert (str(error), error.args) == ("A mistake.\nA remedy.", ("A mistake.\nA remedy.",))
    assert (error.exit_status, glotta.GlottaError("A failure.").exit_status) == (2, 1)


@pytest.mark.parametrize("name", RELEASED["functions"])
def test_a_function_takes_the_calls_that_it_took(name):
    before, now = RELEASED["functions"][name], observe.functions()[name]
    assert {key: now.get(key) for key in before} == before
    positional = [key for key, (kind, _) in before.items() if kind != "KEYWORD_ONLY"]
    assert list(now)[: len(positional)] == positional
    assert [key for key, (_, default) in now.items() if key not in before and default is None] == []


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_a_command_takes_the_arguments_that_it_took(name):
    before, now = RELEASED["commands"][name], observe.commands()[name]
    assert {flag: now.get(flag) for flag in before} == before
    assert [flag for flag, (is_required, *_) in now.items() if is_required and flag not in before] == []


def test_every_recipe_key_keeps_its_default_and_its_words():
    now = observe.recipe_keys()
    for key, before in RELEASED["recipe"].items():
        assert now[key]["default"] == before["default"], key
        assert set(before["words"]) <= set(now[key]["words"]), key


@pytest.mark.parametrize("job", observe.JOBS)
def test_a_tiny_run_keeps_its_curves(job, folder):
    found = observe.curves(job, folder)
    for key, curve in RELEASED["curves"][job].items():
        assert found[key] == pytest.approx(curve, rel=1e-4), key


def test_results_keep_their_fields_and_json_its_keys(folder):
    found = observe.results(folder)
    lost = {name: sorted(set(fields) - set(found[name])) for name, fields in RELEASED["results"].items()}
    assert lost == {name: [] for name in lost}
