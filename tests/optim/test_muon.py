import pytest
import torch
from transformers import AutoTokenizer

import glotta
from glotta.hardware.world import World
from glotta.planning.plan import make_plan
from tests.support import tiny
from tests.support.jobs import ready
from tests.support.plain import chatml_example, mean_loss, plain_model


def test_a_run_follows_pytorchs_muon_with_adamw_for_the_rest(recipe_for, base_model):
    records, rate = tiny.chats(4), 1e-2
    settings = {"steps": 5, "schedule": "constant", "warmup_steps": 0, "weight_decay": 0.1, "clip_norm": 0}
    run = glotta.train(recipe_for(records, train=settings | {"optimizer": "muon", "learning_rate": rate}))

    plain, tokenizer = plain_model(base_model()), AutoTokenizer.from_pretrained(base_model())
    start = {name: weight.detach().clone() for name, weight in plain.named_parameters()}
    weights, examples = dict(plain.named_parameters()), [chatml_example(tokenizer, r["messages"]) for r in records]
    others = [{"params": [w], "weight_decay": 0.1 * ("head" in n)} for n, w in weights.items() if "proj" not in n]
    matrices = [weight for name, weight in weights.items() if "proj" in name]
    muon = torch.optim.Muon(matrices, rate, 0.1, adjust_lr_fn="match_rms_adamw")
    optimizers = [muon, torch.optim.AdamW(others, rate)]
    for step, found in enumerate(tiny.curve(run), start=1):
        muon.param_groups[0]["momentum"] = 0.7 + 0.25 * step / 300
        (loss := mean_loss(plain, examples)).backward()
        assert found == pytest.approx(loss.item(), rel=5e-3)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    for name, ours in tiny.saved_weights(run).items():  # PyTorch's iterates in bf16
        assert (ours - weights[name]).norm() < 0.1 * (weights[name] - start[name]).norm(), name


def test_each_expert_is_a_matrix_of_its_own(recipe_for, base_model):
    _, ours = ready(recipe_for(base=base_model("mixtral"), train={"optimizer": "muon", "learning_rate": 1.0}))
    experts = ours.strategy.trained["model.layers.0.mlp.experts.down_proj"]
    experts.grad = torch.randn(experts.shape) * torch.tensor([1, 1e-3, 1e3, 1])[:, None, None]
    experts.data.zero_()
    ours.strategy.optimizer.step()
    values = torch.linalg.svdvals(experts.detach()) / (0.2 * max(experts.shape[1:]) ** 0.5)
    assert 0.6 < values.min() < values.max() < 1.25


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_resume_is_exact_to_the_bit(recipe_for, tmp_path, precision):
    settings = {"optimizer": "muon", "steps": 5, "learning_rate": 1e-2, "precision": precision}
    recipe = recipe_for(train=settings, checkpoint={"every": 2, "keep": 9})
    whole = glotta.train(recipe)
    start = whole.folder / "checkpoints" / "step-00000002"
    tiny.assert_same_weights(glotta.train(recipe, [f"output={tmp_path / 'resumed'}"], from_checkpoint=start), whole)


def test_auto_takes_it_from_scratch_unless_the_recipe_has_a_rate_for_adamw(recipe_for, base_model):
    def chosen(**sections):
        return make_plan(
            glotta.load_recipe(recipe_for(tiny.documents(4), **sections)), World()
        ).job.recipe.train.optimizer

    scratch = {"base": None, "architecture": "llama", "size": "3m", "tokenizer": str(base_model())}
    assert [chosen(model=scratch), chosen(model=scratch, train={"learning_rate": 1e-3}), chosen()] == [
        "muon",
        "adamw",
        "adamw",
    ]


def test_zero_outputs_start_each_layer_as_the_identity_and_never_erase_what_is_learned(recipe_for, base_model):
    model = {"base": None, "architecture": "llama", "config": tiny.SMALL, "tokenizer": str(base_model())}
    settings = {"steps": 3, "optimizer": "muon"}
    recipe = recipe_for(model=model | {"init": "zero_outputs"}, train=settings, checkpoint={"every": 2})
    zeroed, plain = (ready(recipe, *overrides)[1].strategy.trained for overrides in ([], ["model.init=default"]))
    for name, weight in zeroed.items():
        assert torch.equal(weight, plain[name] * ("o_proj" not in name and "down_proj" not in name)), name

    whole = glotta.train(recipe)
    start, output = whole.folder / "checkpoints" / "step-00000002", whole.folder.with_name("resumed")
    tiny.assert_same_weights(glotta.train(recipe, [f"output={output}"], from_checkpoint=start), whole)
    with pytest.raises(glotta.UserError, match="would erase a base"):
        glotta.load_recipe(recipe_for(model={"init": "zero_outputs"}))
