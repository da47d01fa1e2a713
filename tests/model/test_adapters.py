import json
import shutil

import bitsandbytes
import pytest
import torch
from safetensors.torch import load_file

import glotta
from glotta.reporting import ModelCard
from glotta.runs import locate_model
from tests.support import tiny
from tests.support.jobs import first_step_loss, ready
from tests.support.plain import loss_in_peft

WIDE = {"hidden_size": 128, "intermediate_size": 128, "initializer_range": 0.05}  # enough for blocks of 64 and of 4096


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("wide"), **WIDE)


@pytest.mark.parametrize(("kind", "layer"), [("nf4", "Linear4bit"), ("int8", "Linear8bitLt")])
def test_a_quantized_base_gives_the_gradients_of_its_dequantized_twin_also_after_an_evaluation(
    recipe_for, wide, monkeypatch, kind, layer
):
    monkeypatch.setattr(bitsandbytes.nn.modules, "has_avx512bf16", lambda: True)  # where the repacking trap is armed
    recipe = recipe_for(base=wide, lora={})
    (plan, quantized), (_, twin) = ready(recipe, f"model.quantize={kind}"), ready(recipe)
    assert quantized.scorer.path.layout == "packed"
    layers = {name: m for name, m in quantized.scorer.named_modules() if type(m) is getattr(bitsandbytes.nn, layer)}
    assert len(layers) == 14
    for name, module in layers.items():
        if kind == "nf4":
            assert (module.weight.quant_state.quant_type, module.weight.quant_state.nested) == ("nf4", True)
            restored = bitsandbytes.functional.dequantize_4bit(module.weight.data, module.weight.quant_state)
        else:
            restored = module.weight.data * module.state.SCB[:, None] / 127
        twin.scorer.get_submodule(name).weight.data.copy_(restored)
    for name, weight in quantized.strategy.trained.items():
        twin.strategy.trained[name].data.copy_(weight.data.normal_(std=0.02))

    batch = plan.inputs.order.batch_at(1)
    quantized.strategy.score(quantized.objective.units(batch[0], ()))
    for stepper in (quantized, twin):
        first_step_loss(stepper, batch)
    found, expected = (
        torch.cat([w.grad.flatten() for w in each.strategy.trained.values()]) for each in (quantized, twin)
    )
    assert (found - expected).norm() < {"nf4": 1e-3, "int8": 0.05}[kind] * expected.norm()  # int8 rounds inputs too


@pytest.mark.parametrize("optimizer", ["adamw_8bit", "paged_adamw_8bit"])
def test_8_bit_adamw_follows_adamw_and_resumes_exactly(recipe_for, wide, tmp_path, optimizer):
    recipe = recipe_for(base=wide, train={"steps": 6, "learning_rate": 1e-3, "schedule": "constant"})
    chosen = f"train.optimizer={optimizer}"
    full, whole = glotta.train(recipe, [f"output={tmp_path / 'a'}"]), glotta.train(recipe, [chosen])
    assert tiny.curve(whole) == pytest.approx(tiny.curve(full), rel=0.01)
    state = load_file(next(whole.folder.glob("checkpoints/*/*.safetensors")))
    assert state["optimizer/model.layers.0.mlp.up_proj.weight/state1"].dtype == torch.uint8
    assert state["optimizer/model.embed_tokens.weight/state1"].dtype == torch.float32

    glotta.train(recipe, [chosen, "train.steps=3", f"output={tmp_path / 'b'}"])
    tiny.assert_same_weights(glotta.train(recipe, [chosen, f"output={tmp_path / 'b'}"]), whole)


@pytest.mark.parametrize("architecture", ["llama", "qwen2"], ids=["untied", "tied"])
@pytest.mark.parametrize("saved", [["lm_head"], ["embed_tokens", "lm_head"], ["norm"]])
@pytest.mark.parametrize("template", [None, "chatml"], ids=["own", "new"])
def test_rslora_with_saved_modules_reloads_with_the_loss_it_had(recipe_for, base_model, architecture, saved, template):
    records, lora = tiny.chats(4), {"rank": 4, "rslora": True, "modules_to_save": saved, "targets": ["q_proj"]}
    data = {"validation": "data.jsonl", "template": template}
    run = glotta.train(
        recipe_for(records, base_model(architecture), lora=lora, data=data, train={"learning_rate": 0.01})
    )
    assert json.loads((run.model / "adapter_config.json").read_text())["use_rslora"]
    assert loss_in_peft(run, records) == pytest.approx(run.val_loss, rel=1e-5)
    assert run.val_loss < tiny.curve(run, "val_loss")[0]


@pytest.mark.parametrize("lora", [{}, {"rank": 4, "dropout": 0.1}, None], ids=["as-it-is", "repeated", "merged"])
def test_training_goes_on_from_an_adapter(recipe_for, tmp_path, lora):
    base = tiny.save_model(tmp_path / "base", tokens=tiny.tokenizer(None, specials=()))
    same = {"data": {"validation": "data.jsonl"}, "train": {"learning_rate": 1e-2}}
    first = glotta.train(recipe_for(base=base, output="first", lora={"rank": 4}, **same))
    second = glotta.train(recipe_for(base=first.folder, lora=lora, **same))
    assert tiny.curve(second, "val_loss")[0] == pytest.approx(first.val_loss, rel=1e-5)
    assert second.val_loss < first.val_loss
    assert (second.model / "adapter_config.json").exists() == (lora is not None)
    if lora is not None:
        assert loss_in_peft(second, tiny.chats(12)) == pytest.approx(second.val_loss, rel=1e-5)


def test_a_recipe_cannot_change_the_shape_of_an_adapter(recipe_for):
    first = glotta.train(recipe_for(output="first", lora={"rank": 4}))
    with pytest.raises(glotta.UserError, match=r"lora\.rank is 8, and the adapter .* has 4"):
        glotta.train(recipe_for(base=first.model, lora={"rank": 8}))


def test_keep_best_keeps_the_best_checkpoint_and_makes_it_the_model(recipe_for, tmp_path):
    held = tiny.chats(6, seed=5)
    tiny.write_jsonl(tmp_path / "held.jsonl", held)
    settings = {"steps": 60, "learning_rate": 3e-2, "eval_every": 3}  # learns two records by heart, and gets worse
    checkpoint = {"keep": 1, "keep_best": True}
    run = glotta.train(
        recipe_for(tiny.chats(2), lora={}, data={"validation": "held.jsonl"}, train=settings, checkpoint=checkpoint),
        ["log.every=50"],
    )
    best = min(tiny.metrics(run, "val_loss")[1:], key=lambda line: line["val_loss"])
    assert best["step"] < 60
    assert sorted(int(path.name[5:]) for path in run.folder.glob("checkpoints/*")) == [best["step"], 60]
    assert loss_in_peft(run, held) == pytest.approx(best["val_loss"], rel=1e-5)
    assert (run.steps, run.val_loss) == (60, best["val_loss"])
    assert [run.loss] == [line["loss"] for line in tiny.metrics(run) if line["step"] == best["step"]]
    assert f"the lowest validation loss, {best['val_loss']:.4f}" in (run.folder / "train.log").read_text()
    shutil.rmtree(run.folder / "checkpoints")
    assert f"Validation loss</h3><b>{best['val_loss']:.3f}" in glotta.report(run).read_text("utf-8")
    ModelCard("kept", locate_model(run)).write(run.folder)
    assert f"(step {best['step']})" in (run.folder / "README.md").read_text()
