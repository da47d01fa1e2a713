from pathlib import Path

import pytest

from glotta.errors import UserError
from glotta.recipe.loading import load_recipe

RECIPE = """\
output: run
model: {base: org/name}
lora: {rank: 4}
data:
  train: [a.jsonl, {path: b.jsonl, name: second}]
  validation: 0.1
train: {epochs: 2, batch_size: 32}
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = Path("recipes/recipe.yaml")
    path.parent.mkdir()
    path.write_text(RECIPE)
    return lambda *overrides: load_recipe(path, overrides)


@pytest.mark.parametrize(
    ("override", "value"),
    [
        ("train.learning_rate=3e-4", 0.0003),
        ("train.betas=[0.9, 0.95]", [0.9, 0.95]),
        ("train.batch_size=null", 8),
        ("checkpoint.keep=1", 1),
        ("model.trust_remote_code=true", True),
        ("data.system_prompt=Rule #1: a=b", "Rule #1: a=b"),
        ("data.validation=20", 20),
        ("lora=null", None),
    ],
)
def test_an_override_sets_its_key(load, override, value):
    assert load(override).flat()[override.partition("=")[0]] == value


def test_the_last_override_wins(load):
    assert load("seed=1", "seed=2").seed == 2


def test_overriding_one_duration_clears_the_others(load):
    train = load("train.tokens=1e6", "train.steps=5").train
    assert (train.epochs, train.steps, train.tokens) == (None, 5, None)


def test_removing_a_duration_leaves_the_others(load):
    assert load("train.steps=null").train.epochs == 2


def test_removing_a_key_of_lora_does_not_switch_it_on(load):
    assert load("lora=null", "lora.rank=null").lora is None


@pytest.mark.parametrize("name", ["out", "007", "1e-4", "no", "2024-13-45", "a #b"])
def test_a_path_in_an_override_is_taken_as_typed_from_the_working_directory(load, tmp_path, name):
    recipe = load(f"output={name}")
    assert recipe.output == str(tmp_path / name)
    assert recipe.data.train[0].path == str(tmp_path / "recipes/a.jsonl")


@pytest.mark.parametrize(
    ("override", "sources"),
    [
        ("data.train=*.jsonl", [("*.jsonl", None)]),
        ("data.train=[x, y]", [("x", None), ("y", None)]),
        ("data.train.0=null", [("recipes/b.jsonl", "second")]),
        ("data.train.0.name=first", [("recipes/a.jsonl", "first"), ("recipes/b.jsonl", "second")]),
        ("data.train[1].path=x", [("recipes/a.jsonl", None), ("x", "second")]),
    ],
)
def test_sources_are_overridden_whole_or_by_index(load, tmp_path, override, sources):
    train = load(override).data.train
    assert [(source.path, source.name) for source in train] == [(str(tmp_path / path), name) for path, name in sources]


def test_a_lone_source_needs_no_index(load, tmp_path):
    data = load("data.train=x", "data.train.name=only", "data.validation.path=v").data
    assert (data.train[0].name, data.validation[0].path) == ("only", str(tmp_path / "v"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.stps=5", 'Override train.stps=5: unknown key "train.stps". Did you mean "steps"?'),
        ("train.stps=null", 'Override train.stps=null: unknown key "train.stps".'),
        ("trian.steps=5", 'Override trian.steps=5: unknown key "trian". Did you mean "train"?'),
        ("steps=5", 'Override steps=5: unknown key "steps". Did you mean "train.steps"?'),
        ("train.steps=many", 'Override train.steps=many: train.steps is "many".'),
        ("output=null", "Override output=null: output is required."),
        ("train.steps=", "Override train.steps= has no value."),
        ("train.steps", '"train.steps" is not an override.'),
        ("--seed=1", '"--seed=1" is not an override.'),
        ("data.train=[a", "data.train=[a: the value is not valid YAML."),
        ("data.train.2=x", 'Override data.train.2: data.train has no entry "2".\nName an entry from data.train.0 to'),
        ("data.train.name=x", 'Override data.train.name: data.train has no entry "name".'),
    ],
)
def test_a_wrong_override_is_blamed_rather_than_the_file(load, override, message):
    with pytest.raises(UserError) as caught:
        load(override)
    assert str(caught.value).startswith(message)
