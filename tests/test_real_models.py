import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer

import glotta
from glotta.vocabulary.embeddings import never_trained
from tests.support import tiny
from tests.support.jobs import ready
from tests.support.plain import chatml_example, mean_loss, plain_model

pytestmark = pytest.mark.real_model

BASE = "HuggingFaceTB/SmolLM2-135M"
INSTRUCT = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_smollm2_trains_on_the_fast_path_with_the_plain_loss_and_opens_in_peft(recipe_for, capsys):
    records = [tiny.chat("Onde fica o Peru?", "Na América do Sul."), tiny.chat("Olá!", "Olá! Tudo bem?")]
    run = glotta.train(recipe_for(records, INSTRUCT, lora={}, train={"steps": 2, "learning_rate": 1e-3}))
    assert "Not using" not in capsys.readouterr().err

    tokenizer = AutoTokenizer.from_pretrained(run.model)
    with torch.no_grad():
        expected = mean_loss(plain_model(INSTRUCT), [chatml_example(tokenizer, r["messages"]) for r in records])
    first, second = tiny.curve(run)
    assert second < first == pytest.approx(expected.item(), rel=1e-4)

    tuned = AutoPeftModelForCausalLM.from_pretrained(run.model, dtype=torch.float32)
    inputs = tokenizer.apply_chat_template(records[0]["messages"][:1], add_generation_prompt=True, return_tensors="pt")
    output = tuned.generate(**inputs, max_new_tokens=8)[0, inputs["input_ids"].shape[1] :]
    answer = glotta.generate(run, "Onde fica o Peru?", max_new_tokens=8)
    assert answer == tokenizer.decode(output, skip_special_tokens=True)


@pytest.mark.parametrize(("name", "untrained"), [(BASE, {1, 2}), (INSTRUCT, set())])
def test_the_chat_tokens_count_as_untrained_in_the_base_model_alone(name, untrained):
    assert never_trained(AutoModelForCausalLM.from_pretrained(name), [0, 1, 2]) == untrained


def test_bytes_that_smollm2_cannot_write_are_reported(recipe_for, capsys):
    glotta.check(recipe_for([{"text": "a\x04b\x04c"}], BASE))
    assert "bytes lost, because the tokenizer has no token for them: 2." in capsys.readouterr().err


def test_a_model_that_the_hub_lacks_is_the_users_mistake(recipe_for):
    with pytest.raises(glotta.UserError, match="Check the spelling"):
        glotta.check(recipe_for(base="HuggingFaceTB/SmolLM2-135M-Instrukt"))


@pytest.mark.slow
@pytest.mark.parametrize("override", ["train.precision=bf16", "model.quantize=int8"])
def test_rounding_does_not_cost_smollm2_its_fast_path(recipe_for, override):
    path = ready(recipe_for(base=INSTRUCT, lora={}), override)[1].scorer.path
    assert (path.layout, path.head) == ("packed", "chunked")
