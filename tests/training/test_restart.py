import json
import shutil

import pytest

import glotta
from tests.support import tiny


@pytest.fixture(scope="module")
def stored(tmp_path_factory, base_model):
    """A finished run that holds the user's own files too, and beside it links and an adapter that lead into it."""
    folder = tmp_path_factory.mktemp("stored")
    tiny.write_jsonl(folder / "data.jsonl", tiny.chats(4))
    recipe = {"output": "run", "model": {"base": str(base_model())}, "data": {"train": "data.jsonl"}}
    (folder / "recipe.json").write_text(json.dumps(recipe | {"log": {"to": []}}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOTTA_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr("glotta.training.progress.sample_answers._NEW_TOKENS", 2)
        glotta.train(folder / "recipe.json")
    shutil.copy(folder / "data.jsonl", folder / "run" / "mine.jsonl")
    shutil.copy(folder / "recipe.json", folder / "run" / "mine.json")
    for link, target in {"links/in.jsonl": "../run/mine.jsonl", "run/out": "..", "alias": "run"}.items():
        (folder / link).parent.mkdir(exist_ok=True)
        (folder / link).symlink_to(target)
    write_adapter(folder / "adapter", folder / "run" / "model")
    return folder


def write_adapter(folder, base):
    folder.mkdir()
    (folder / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(base)}))


@pytest.mark.parametrize(
    "arguments",
    [
        "recipe.json model.base=run",
        "recipe.json model.base=alias/model",
        "recipe.json model.base=adapter",
        "recipe.json model.tokenizer=run/model",
        "recipe.json model.base=null model.config=run/model/config.json",
        "recipe.json data.template=run/model/chat_template.jinja",
        "recipe.json data.train=run/mine.jsonl output=alias",
        "recipe.json data.train=r*/mi*.jsonl",
        "recipe.json data.train=links",
        "recipe.json data.train=run/out/data.jsonl",
        "recipe.json data.validation=run/mine.jsonl",
        "run/mine.json output=run",
    ],
)
def test_restart_moves_no_input(stored, monkeypatch, cli, arguments):
    monkeypatch.chdir(stored)
    status, _, said = cli("train", *arguments.split(), "--restart")
    assert (status, "--restart would move it" in said, list(stored.glob("*.old-*"))) == (2, True, [])


def test_a_resume_refuses_only_the_inputs_that_it_would_overwrite(stored, monkeypatch, cli):
    monkeypatch.chdir(stored)
    assert cli("train", "recipe.json", "data.train=run/mine.jsonl")[0] == 0
    status, _, said = cli("train", "recipe.json", "data.template=run/model/chat_template.jinja", "train.epochs=2")
    assert (status, "it would be overwritten" in said) == (2, True)


def test_a_run_restarts_from_its_own_recipe(stored, tmp_path):
    run = shutil.copytree(stored / "run", tmp_path / "run", symlinks=True)
    glotta.train(run / "recipe.yaml", restart=True)
    assert [(folder / "recipe.yaml").exists() for folder in (run, tmp_path / "run.old-1")] == [True, True]


def test_the_restart_of_an_adaptation_moves_no_input(base_model, tmp_path, cli):
    out = shutil.copytree(tiny.REPOSITORY / "tests/fixtures/format-1-extra/adaptation", tmp_path / "out")
    inside, outside = (tiny.write_jsonl(folder / "a.jsonl", tiny.documents(2)) for folder in (out, tmp_path))
    (tmp_path / "link").symlink_to(out / "extended")
    for model, text in ((base_model(), inside), (tmp_path / "link", outside)):
        status, _, said = cli("adapt", model, "--text", text, "--output", out, "--restart")
        assert (status, "--restart would move it" in said) == (2, True)


@pytest.mark.parametrize("bases", [{"a": "a"}, {"a": "b", "b": "a"}])
def test_an_adapter_whose_bases_lead_back_to_it_is_refused(tmp_path, cli, bases):
    for name, base in bases.items():
        write_adapter(tmp_path / name, tmp_path / base)
    status, _, said = cli("generate", tmp_path / "a", "--prompt", "a")
    assert (status, "leads back to itself" in said) == (2, True)
