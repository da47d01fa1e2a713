import json

import pytest
import yaml

import glotta
from glotta.recipe import Recipe

RECIPE = "output: run\nmodel: {base: a/b}\ndata: {train: a.jsonl}\n"


def bomb(merged=False):
    """Twelve levels, each of which repeats the one before it nine times."""
    form = "{{<<: [{}]}}" if merged else "[{}]"
    levels = [f"a{n}: &a{n} {form.format(', '.join([f'*a{n - 1}'] * 9))}" for n in range(1, 13)]
    return "{" + ", ".join(["a0: &a0 {x: 1}", *levels]) + "}"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (bomb(), "its aliases repeat more than the limit"),
        (bomb(merged=True), "its aliases repeat more than the limit"),
        (f"[&a {'x' * 10_000}{', *a' * 1100}]", "its aliases repeat more than the limit"),
        ("&a [*a]", "an alias in it holds itself"),
    ],
    ids=["lists", "merges", "text", "loop"],
)
def test_an_alias_bomb_is_refused_in_a_file_and_in_an_override(tmp_path, cli, value, message):
    (tmp_path / "bomb.yaml").write_text(f"{RECIPE}lora: {value}")
    (tmp_path / "good.yaml").write_text(RECIPE)
    for arguments in ([tmp_path / "bomb.yaml"], [tmp_path / "good.yaml", f"lora={value}"]):
        status, _, said = cli("check", *arguments)
        assert (status, message in said) == (2, True)


def test_a_bomb_that_the_caller_has_parsed_is_refused():
    with pytest.raises(glotta.UserError, match="aliases repeat"):
        glotta.load_recipe(yaml.safe_load(f"{RECIPE}lora: {bomb()}"))


def test_ordinary_anchors_and_merges_work(tmp_path):
    data = "data: {train: [&a {path: a.csv, encoding: cp1251}, {<<: *a, path: b.csv}], validation: *a}"
    (tmp_path / "recipe.yaml").write_text(RECIPE.replace("data: {train: a.jsonl}", data))
    data = glotta.load_recipe(tmp_path / "recipe.yaml").data
    assert [source.encoding for source in data.train + data.validation] == ["cp1251"] * 3


@pytest.mark.parametrize("value", ["1e300", "10000000000000000", "'1e300'", "9" * 400])
@pytest.mark.parametrize(
    "key",
    [
        "train.epochs",
        "train.steps",
        "train.tokens",
        "train.batch_size",
        "train.warmup_steps",
        "data.max_length",
        "lora.rank",
    ],
)
def test_an_absurd_size_is_refused_with_its_limit(key, value):
    with pytest.raises(glotta.UserError, match=rf"{key} is \S{{1,20}}, which is above the limit.\nGive at most \d"):
        glotta.load_recipe(yaml.safe_load(RECIPE), [f"{key}={value}"])


def test_a_stored_run_that_asked_for_more_still_opens():
    assert Recipe.from_stored(yaml.safe_load(RECIPE) | {"train": {"objective": "causal", "steps": 10**12}})


@pytest.mark.parametrize("flag", ["--tokens", "--minutes"])
def test_an_absurd_budget_is_refused(base_model, tmp_path, cli, flag):
    (tmp_path / "a.jsonl").write_text(json.dumps({"text": "a"}))
    status, _, said = cli(
        "adapt", base_model(), "--text", tmp_path / "a.jsonl", flag, "1e300", "--output", tmp_path / "o"
    )
    assert (status, f"{flag} is 1e+300" in said) == (2, True)


@pytest.mark.parametrize("arguments", ["check absent --show", "eval ./absent --limit", "train absent --devices"])
def test_an_absurd_count_is_refused(cli, arguments):
    status, _, said = cli(*arguments.split(), 10**30)
    assert (status, "Invalid value" in said) == (2, True)
