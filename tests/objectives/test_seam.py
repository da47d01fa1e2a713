"""An objective that glotta does not know is planned, prepared, trained, resumed and reported like its own."""

from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from transformers import AutoTokenizer

import glotta
from glotta.objectives.base import Defaults, Loss, Objective
from glotta.objectives.causal import shifted
from glotta.objectives.registry import OBJECTIVES, register
from glotta.recipe.schema import OBJECTIVE_TITLES
from tests.support import tiny
from tests.support.plain import chatml_example, plain_model


class AboveTheStart(Objective):
    """The squared excess of each token's loss over the untrained model's mean loss."""

    name = "above-the-start"
    record_kind = "chat"
    defaults = Defaults(chat_rate=3e-3)
    metrics = ("share_above",)
    preparation = "Finding the level"

    def __init__(self, tokenizer):
        self.level = None

    def units(self, example, key):
        return [(shifted(segment),) for segment in example.segments]

    def prepare(self, examples, score):
        if self.level is None:
            self.level = float(torch.cat(score([shifted(example.segments[0]) for example in examples])).mean())

    def loss(self, units, score):
        excess = (score([segment for (segment,) in units], summed=False) - self.level).relu()
        return Loss(excess.square().sum(), {"share_above": (excess > 0).sum()})

    def state(self):
        return {"level": np.array([self.level])}

    def load_state(self, state):
        self.level = float(state["level"][0])


@pytest.fixture
def recipe(recipe_for):
    with mock.patch.dict(OBJECTIVES), mock.patch.dict(OBJECTIVE_TITLES):
        register(AboveTheStart)
        settings = {"objective": "above-the-start", "steps": 6, "schedule": "constant", "micro_batch_tokens": 64}
        yield recipe_for(tiny.chats(4), train=settings)


def test_its_first_step_is_that_of_the_plain_model(recipe, base_model):
    plain, tokenizer, losses = plain_model(base_model()), AutoTokenizer.from_pretrained(base_model()), []
    for record in tiny.chats(4):
        ids, labels = map(torch.tensor, chatml_example(tokenizer, record["messages"]))
        logits, is_target = plain(ids[None]).logits[0, :-1], labels[1:] != -100
        losses.append(F.cross_entropy(logits[is_target], labels[1:][is_target], reduction="none"))
    excess = (torch.cat(losses) - torch.cat(losses).mean().item()).relu()
    (loss := excess.square().mean()).backward()
    expected = {
        "loss": loss.item(),
        "share_above": (excess > 0).float().mean().item(),
        "grad_norm": torch.nn.utils.get_total_norm([weight.grad for weight in plain.parameters()]).item(),
        "lr": 3e-3,
    }

    run = glotta.train(recipe)
    assert {key: tiny.metrics(run)[0][key] for key in expected} == pytest.approx(expected, rel=1e-4)
    assert run.loss < 0.5 * expected["loss"]
    assert "Share above" in (run.folder / "report.html").read_text("utf-8")


def test_it_resumes_with_what_it_has_prepared(recipe, tmp_path):
    expected = glotta.train(recipe, [f"output={tmp_path / 'undisturbed'}"])
    glotta.train(recipe, ["train.steps=3"])
    with mock.patch.object(AboveTheStart, "prepare"):
        run = glotta.train(recipe)
    assert tiny.curve(run) == tiny.curve(expected)
    tiny.assert_same_weights(run, expected)


def test_it_refuses_records_of_another_kind(recipe, tmp_path):
    tiny.write_jsonl(tmp_path / "data.jsonl", tiny.documents(4))
    with pytest.raises(glotta.UserError, match="above-the-start takes conversations"):
        glotta.check(recipe)


def test_it_reaches_other_processes_and_its_run_opens_without_it(recipe, tmp_path):
    expected, run = glotta.train(recipe, [f"output={tmp_path / 'alone'}"]), glotta.train(recipe, devices=2)
    for key in ("loss", "share_above"):
        assert tiny.curve(run, key) == pytest.approx(tiny.curve(expected, key), rel=1e-3)
    del OBJECTIVES[AboveTheStart.name], OBJECTIVE_TITLES[AboveTheStart.name]
    assert "above-the-start" in glotta.report(run).read_text("utf-8")
    with pytest.raises(glotta.UserError, match=r'train.objective is "above-the-start"'):
        glotta.load_recipe(recipe)


def test_an_option_that_no_recipe_can_set_is_refused():
    with pytest.raises(glotta.UserError, match=r"no key train\.temperature"):
        register(type("Warm", (AboveTheStart,), {"name": "warm", "options": {"temperature": 2.0}}))
