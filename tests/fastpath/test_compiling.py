import shutil

import pytest
import torch
import torch._inductor.config
from torch._dynamo.utils import counters

import glotta
from glotta.hardware.world import World
from glotta.planning.plan import make_plan
from tests.support import tiny


@pytest.fixture(autouse=True)
def _nothing_compiled_yet():
    torch.compiler.reset()
    counters.clear()


@pytest.mark.skipif(not shutil.which("g++"), reason="there is no compiler")
@pytest.mark.slow
def test_a_compiled_run_has_the_same_curve_and_compiles_only_in_its_first_step(recipe_for, tmp_path, monkeypatch):
    from glotta.training.progress.monitor import Monitor

    settings = {"steps": 6, "batch_size": 2, "learning_rate": 1e-2, "eval_every": 2}
    recipe = recipe_for(tiny.chats(14, longest=90), lora={"rank": 4}, data={"validation": 2}, train=settings)
    expected, graphs, report = glotta.train(recipe, [f"output={tmp_path / 'plain'}"]), [], Monitor.step

    def step(*arguments):
        graphs.append(counters["stats"]["unique_graphs"])
        report(*arguments)

    monkeypatch.setattr(Monitor, "step", step)
    run = glotta.train(recipe, ["train.compile=true"])
    assert graphs[0] > 0
    assert graphs == graphs[:1] * 6
    assert "without torch.compile" not in (run.folder / "train.log").read_text()
    for key in ("loss", "grad_norm", "val_loss"):
        assert tiny.curve(run, key) == pytest.approx(tiny.curve(expected, key), rel=1e-4)


def test_without_a_compiler_training_goes_on_and_says_so(recipe_for, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "empty"))
    recipe = recipe_for(train={"steps": 2, "activation_checkpointing": True})
    with torch._inductor.config.patch({"cpp.cxx": (str(tmp_path / "no-compiler"),)}):
        run = glotta.train(recipe, ["train.compile=true"])
    assert capsys.readouterr().err.count("without torch.compile") == 1
    expected = glotta.train(recipe, [f"output={tmp_path / 'plain'}"])
    assert tiny.curve(run) == pytest.approx(tiny.curve(expected), rel=1e-5)


@pytest.mark.parametrize(("steps", "compiles"), [(10, False), (10**9, True)])
def test_auto_compiles_only_a_run_that_repays_it(recipe_for, steps, compiles):
    plan = make_plan(glotta.load_recipe(recipe_for(tiny.documents(8), train={"steps": steps})), World())
    assert plan.job.recipe.train.compile is compiles
