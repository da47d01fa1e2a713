import numpy as np
import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer, pipeline

import glotta
from tests.support import tiny
from tests.support.jobs import assert_same_gradients, first_step_loss, ready

SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "initializer_range": 0.2}


@pytest.fixture
def masked(recipe_for, tmp_path):
    def write(records, architecture="bert", config=None, **train):
        corpus = tiny.write_jsonl(tmp_path / "corpus.jsonl", tiny.documents(50))
        glotta.train_tokenizer([corpus], vocab_size=400, kind="wordpiece", output=tmp_path / "tokenizer")
        model = {"base": None, "architecture": architecture, "tokenizer": "tokenizer", "config": SHAPE | (config or {})}
        return recipe_for(records, model=model, data={"max_length": 32}, train={"objective": "masked"} | train)

    return write


@pytest.mark.parametrize(("architecture", "layout"), [("bert", "packed"), ("roberta", "padded")])
def test_loss_and_gradients_equal_those_of_transformers_on_the_same_masks(masked, architecture, layout):
    plan, ours = ready(masked(tiny.documents(9, words=20), architecture, NO_DROPOUT, batch_size=6))
    assert (ours.scorer.path.layout, ours.scorer.path.head) == (layout, "chunked")
    plain = AutoModelForMaskedLM.from_config(plan.inputs.model.config, attn_implementation="eager")
    plain.load_state_dict(ours.scorer.model.state_dict())

    batch = plan.inputs.order.batch_at(1)
    parts = [part for slot, one in enumerate(batch) for (part,) in ours.objective.units(one, (42, 1, slot))]
    losses = [plain(torch.tensor(p.tokens)[None], labels=torch.tensor(p.labels)[None]).loss * p.targets for p in parts]
    (expected := sum(losses) / sum(part.targets for part in parts)).backward()
    assert first_step_loss(ours, batch) == pytest.approx(expected.item(), rel=1e-5)
    assert_same_gradients(ours, plain)


def test_masks_follow_berts_rule_and_change_with_the_step_alone(masked, tmp_path):
    plan, ours = ready(masked(tiny.documents(1, words=20_000), batch_size=9999))
    tokenizer, batch = AutoTokenizer.from_pretrained(tmp_path / "tokenizer"), plan.inputs.order.batch_at(1)

    def parts_at(step):
        return [part for slot, one in enumerate(batch) for (part,) in ours.objective.units(one, (42, step, slot))]

    def labels_of(parts):
        return np.concatenate([part.labels for part in parts])

    parts = parts_at(1)
    shown, labels = np.concatenate([part.tokens for part in parts]), labels_of(parts)
    is_target = labels != -100
    assert {(part.tokens[0], part.tokens[-1]) for part in parts} == {(tokenizer.cls_token_id, tokenizer.sep_token_id)}
    assert max(map(len, parts)) == 32
    assert not set(labels.tolist()) & set(tokenizer.all_special_ids)
    assert is_target.sum() / (len(shown) - 2 * len(parts)) == pytest.approx(0.15, abs=0.01)
    assert np.mean(shown[is_target] == tokenizer.mask_token_id) == pytest.approx(0.8, abs=0.03)
    assert np.mean(shown[is_target] == labels[is_target]) == pytest.approx(0.1, abs=0.03)
    assert labels.tolist() == labels_of(parts_at(1)).tolist() != labels_of(parts_at(2)).tolist()


def test_a_trained_bert_fills_masks_in_the_pipeline(masked):
    records = [{"text": "the cat sees a green river"}] * 20
    run = glotta.train(masked(records, steps=100, learning_rate=1e-2, mask_rate=0.3))
    assert pipeline("fill-mask", model=str(run.model))("the cat [MASK] a green river")[0]["token_str"] == "sees"


def test_masking_refuses_conversations_and_decoders(masked, recipe_for):
    with pytest.raises(glotta.UserError, match="takes documents"):
        glotta.check(masked(tiny.chats(3)))
    with pytest.raises(glotta.UserError, match="llama is a causal language model"):
        glotta.check(recipe_for(tiny.documents(3), train={"objective": "masked"}))


def test_roberta_has_room_for_a_full_window_after_its_reserved_positions(masked):
    run = glotta.train(masked(tiny.documents(1, words=2000), "roberta", steps=1), ["data.max_length=512"])
    assert AutoModelForMaskedLM.from_pretrained(run.model).config.max_position_embeddings == 513
