"""The model card's metadata, as the hub's own client reads it."""

import shutil
import time

import pytest
from huggingface_hub import ModelCard

import glotta
from tests.support.checkpoints import checkpoint_of
from tests.support.local_hub import as_the_hub

RUSSIAN = [{"text": f"Сегодня утром в городе шёл сильный дождь, и мы остались дома. День {n}."} for n in range(30)]
BRIEFLY = {"train": {"steps": 2}, "data": {"validation": "data.jsonl", "max_length": 64}}


@pytest.fixture
def published(tmp_path, base_model, monkeypatch):
    """A hub model with a card."""
    folder = shutil.copytree(base_model(), tmp_path / "published")
    (folder / "README.md").write_text("---\nlicense: other\nlicense_name: tiny-terms\nlanguage: en\n---\n# Tiny\n")
    with as_the_hub(tmp_path / "hf", monkeypatch) as hub:
        hub.publish("me/tiny", folder)
        yield "me/tiny"


def card_of(model, output, **options):
    return ModelCard.load(glotta.export(model, format="hf", output=output, **options).folder / "README.md")


def test_the_licence_the_languages_and_the_chain_pass_through_runs_and_exports(published, recipe_for, tmp_path):
    first = glotta.train(recipe_for(RUSSIAN, published, output="first", **BRIEFLY))
    second = glotta.train(recipe_for(RUSSIAN, first.folder, output="second", lora={"rank": 2}, **BRIEFLY))
    card = card_of(second, tmp_path / "out")
    assert (card.data.base_model, card.data.license_name, card.data.language) == (published, "tiny-terms", ["ru", "en"])
    assert card.data.eval_results[0].metric_value == round(second.val_loss, 4)
    history = card.text.partition("## History")[2].split("\n")[2:5]
    assert [line.split("`")[1] for line in history] == [published, "first", "second"]
    assert str(tmp_path) not in str(card)

    extended = glotta.extend_tokenizer(tmp_path / "out", tmp_path / "data.jsonl", new_tokens=3, output=tmp_path / "new")
    data = card_of(extended, tmp_path / "again", language="TAT").data
    assert (data.base_model, data.license, data.language) == (published, "other", ["tt", "ru", "en"])
    assert data.eval_results is None


def test_a_base_that_was_trained_again_since_is_not_told_of_as_the_ancestor(recipe_for, tmp_path):
    first = glotta.train(recipe_for(output="first", train={"steps": 1}))
    second = glotta.train(recipe_for(base=first.folder, output="second", train={"steps": 1}))
    time.sleep(1)  # a run's start is recorded to the second
    glotta.train(recipe_for(output="first", train={"steps": 3}), restart=True)
    assert "3 steps" not in card_of(second, tmp_path / "out").text


def test_a_checkpoint_exports_as_its_own_weights_and_its_card_says_which_step(recipe_for, tmp_path):
    run = glotta.train(recipe_for(RUSSIAN, checkpoint={"every": 1}, **BRIEFLY))
    card = card_of(checkpoint_of(run, 1), tmp_path / "out")
    assert ("1 of 2 steps" in card.text, card.data.language, card.data.eval_results) == (True, ["ru"], None)
    exported, kept, last = glotta.evaluate([tmp_path / "out", checkpoint_of(run, 1), run], tmp_path / "data.jsonl")
    assert exported.loss == pytest.approx(kept.loss, rel=1e-6) != last.loss


def test_a_run_that_has_moved_with_its_copy_of_a_checkpoint_keeps_its_licence(published, recipe_for, tmp_path):
    first = glotta.train(recipe_for(base=published, output="first", train={"steps": 2}, checkpoint={"every": 1}))
    second = glotta.train(recipe_for(base=checkpoint_of(first, 1), output="second", train={"steps": 1}))
    card = card_of(second.folder.rename(tmp_path / "moved"), tmp_path / "out")
    assert (card.data.base_model, card.data.license, "1 of 2 steps" in card.text) == (published, "other", True)


def test_a_bases_card_gives_neither_a_local_path_nor_false_for_norwegian(base_model, tmp_path):
    base = shutil.copytree(base_model(), tmp_path / "base")
    (base / "README.md").write_text("---\nbase_model: [/home/me/llama, me/llama]\nlanguage: [en, no]\n---\n")
    data = card_of(base, tmp_path / "out").data
    assert (data.base_model, data.language) == ("me/llama", ["en", "no"])
