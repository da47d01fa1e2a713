"""Models and recipes that depart from a plain Llama in one way each."""

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import glotta
from glotta.fastpath.scorer import ComputePath
from tests.support import tiny
from tests.support.jobs import ready
from tests.support.plain import chatml_example, loss_in_peft, mean_loss, plain_model
from tests.support.tiny import SMALL


def bare(folder, architecture="llama"):
    return tiny.save_model(folder / "base", architecture, tiny.tokenizer(None, specials=()))


@pytest.mark.parametrize(("architecture", "name"), [("gpt2", "wte"), ("bloom", "word_embeddings"), ("gpt2", "lm_head")])
def test_a_saved_embedding_stays_tied_whatever_it_is_called(recipe_for, tmp_path, architecture, name):
    settings = {"lora": {"modules_to_save": [name]}, "data": {"validation": "data.jsonl"}}
    run = glotta.train(recipe_for(base=bare(tmp_path, architecture), **settings, train={"learning_rate": 0.01}))
    model = AutoPeftModelForCausalLM.from_pretrained(run.model)
    head = model.get_output_embeddings().weight
    assert torch.equal(head, model.get_input_embeddings().weight)
    assert not torch.equal(head[-1], head[-2])
    assert loss_in_peft(run, tiny.chats(12)) == pytest.approx(run.val_loss, rel=1e-5)


def test_lora_trains_the_tokens_that_a_separate_tokenizer_adds(recipe_for, tmp_path):
    larger = tiny.tokenizer()
    larger.add_tokens(["dogcat"])
    larger.save_pretrained(tmp_path / "larger")
    records = [tiny.chat("dogcat", "the dogcat")]
    run = glotta.train(recipe_for(records, model={"tokenizer": "larger"}, lora={}, data={"validation": "data.jsonl"}))
    assert any("trainable_tokens" in name for name in tiny.saved_weights(run))
    assert loss_in_peft(run, records) == pytest.approx(run.val_loss, rel=1e-5)


@pytest.mark.parametrize(
    ("architecture", "overrides", "message"),
    [
        ("llama", ["model.freeze=lm_head"], "could not learn to stop"),
        ("gpt2", ["lora.targets=[c_attn, lm_head]"], "lm_head is tied"),
        ("llama", ["lora.targets=[q_proj, lm_head]"], "lm_head has new rows"),
    ],
)
def test_what_would_keep_new_tokens_from_being_learned_is_refused(
    recipe_for, tmp_path, architecture, overrides, message
):
    with pytest.raises(glotta.UserError, match=message):
        glotta.check(recipe_for(base=bare(tmp_path, architecture)), overrides)


@pytest.mark.parametrize(
    "field",
    ["hidden_act=swiglu", "intermediate_size=-1", "num_key_value_heads=3", "hidden_size=0", "num_hidden_layers=0"],
)
def test_an_impossible_shape_is_the_users_mistake(recipe_for, base_model, field):
    model = {"base": None, "architecture": "llama", "config": SMALL, "tokenizer": str(base_model())}
    with pytest.raises(glotta.UserError, match="config"):
        glotta.check(recipe_for(model=model), [f"model.config.{field}"])


def test_a_template_installed_by_pretraining_is_not_used_for_prompts(recipe_for, tmp_path):
    run = glotta.train(recipe_for(tiny.documents(5), bare(tmp_path), data={"template": "chatml"}))
    assert glotta.generate(run, "the", max_new_tokens=5) == glotta.generate(run, "the", max_new_tokens=5, raw=True)


def test_a_gemma_stored_in_bf16_trains_as_the_fp32_model_that_it_is_saved_as(recipe_for, tmp_path):
    base = tiny.save_model(tmp_path / "base", "gemma2")
    AutoModelForCausalLM.from_pretrained(base, dtype=torch.bfloat16).save_pretrained(base)
    records, tokenizer = tiny.chats(4), AutoTokenizer.from_pretrained(base)
    expected = mean_loss(plain_model(base), [chatml_example(tokenizer, record["messages"]) for record in records])
    assert tiny.curve(glotta.train(recipe_for(records, base)))[0] == pytest.approx(expected.item(), rel=1e-6)


def test_experts_from_scratch_are_balanced_and_their_biases_never_decay(recipe_for, base_model):
    shape = SMALL | {"num_local_experts": 4, "num_experts_per_tok": 2, "router_aux_loss_coef": 0.5}
    model = {"base": None, "architecture": "gpt_oss", "size": "3m", "config": shape, "tokenizer": str(base_model())}
    recipe = recipe_for(model=model, train={"weight_decay": 0.1, "steps": 1})
    _, ours = ready(recipe)
    decayed = {
        id(weight)
        for group in ours.strategy.optimizer.param_groups
        if group["weight_decay"]
        for weight in group["params"]
    }
    assert [name for name, weight in ours.strategy.trained.items() if "bias" in name and id(weight) in decayed] == []

    balanced = glotta.train(recipe).loss
    unbalanced = glotta.train(recipe, ["model.config.output_router_logits=false"], restart=True).loss
    assert balanced - unbalanced == pytest.approx(0.5 * 2, rel=0.15)  # the loss of an even router is its top-k
    assert not AutoConfig.from_pretrained(recipe.parent / "run.old-1" / "model").output_router_logits


def test_one_example_at_a_time_gives_each_process_equally_many_passes(recipe_for):
    plan, ours = ready(recipe_for(tiny.chats(3, longest=1)))
    ours.scorer.take(ComputePath("alone", "eager", "plain"))
    units = [unit for example in plan.inputs.order.batch_at(1) for unit in ours.objective.units(example, ())]
    assert [len(batch) for batch in ours.batcher.cut(units)] == [1, 1, 1]


def test_generation_settings_that_cannot_be_saved_do_not_cost_the_run(recipe_for, tmp_path, capsys):
    base = tiny.save_model(tmp_path / "base")
    (base / "generation_config.json").write_text('{"length_penalty": 2.0}')
    run = glotta.train(recipe_for(base=base))
    assert (
        GenerationConfig.from_pretrained(run.model).eos_token_id[0]
        == AutoTokenizer.from_pretrained(base).vocab["<|im_end|>"]
    )
    assert "only its token ids are kept" in capsys.readouterr().err
