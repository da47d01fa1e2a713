"""A source with a teacher, against the KL divergence between two plain models."""

import shutil

import pytest
import torch
import torch.nn.functional as F

import glotta
from glotta.distillation import predictions, teacher
from tests.support import tiny
from tests.support.checkpoints import checkpoint_of
from tests.support.plain import chatml_example, plain_model

CHATS, OTHERS = tiny.chats(3), tiny.chats(2, seed=1)


@pytest.fixture(scope="module")
def larger(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("teacher"), num_hidden_layers=3)


def taught_by(model, **keys):
    return {"path": "data.jsonl", "teacher": str(model), **keys}


@torch.no_grad()
def summed(student, model, records):
    """The targets' KL divergence from `model`, or without one their cross-entropy, and their count."""
    total = count = 0
    for record in records:
        ids, labels = map(torch.tensor, chatml_example(tiny.tokenizer(), record["messages"]))
        is_target = labels[1:] >= 0
        logs = plain_model(student)(ids[None]).logits[0, :-1][is_target].log_softmax(1)
        if model:
            wanted = plain_model(model)(ids[None]).logits[0, :-1][is_target].softmax(1)
            total += F.kl_div(logs[:, : wanted.shape[1]], wanted, reduction="sum").item()
        else:
            total += F.nll_loss(logs, labels[1:][is_target], reduction="sum").item()
        count += len(logs)
    return total, count


@pytest.mark.parametrize("architecture", ["llama", "gpt_neo"])
def test_the_loss_is_the_weighted_divergence_beside_the_other_sources_cross_entropy(
    recipe_for, base_model, larger, tmp_path, monkeypatch, architecture
):
    monkeypatch.setattr(teacher, "LIKELIEST", 1000)
    student, other = base_model(architecture), str(tiny.write_jsonl(tmp_path / "other.jsonl", OTHERS))
    data = {"train": [taught_by(larger, teacher_weight=3), other], "validation": [taught_by(larger, name="held")]}
    run = glotta.train(recipe_for(CHATS, student, data=data, train={"steps": 1, "batch_size": 5}))
    (divergence, taught), (entropy, plain) = summed(student, larger, CHATS), summed(student, None, OTHERS)
    assert run.loss == pytest.approx((3 * divergence + entropy) / (taught + plain), rel=1e-3)
    assert tiny.curve(run, "val_loss")[0] == pytest.approx(divergence / taught, rel=1e-3)


def test_a_base_that_teaches_itself_starts_at_no_loss_and_a_student_draws_near_another(recipe_for, base_model, larger):
    own = glotta.train(recipe_for(CHATS, output="own", data={"train": taught_by(base_model())}, train={"steps": 1}))
    assert abs(own.loss) < 1e-5
    run = glotta.train(recipe_for(CHATS, data={"train": taught_by(larger)}, train={"steps": 40, "learning_rate": 0.01}))
    assert summed(run.model, larger, CHATS)[0] < 0.6 * summed(base_model(), larger, CHATS)[0]


def test_a_student_with_new_tokens_reads_the_teachers_own(recipe_for, base_model, tmp_path, monkeypatch):
    monkeypatch.setattr(teacher, "LIKELIEST", 1000)
    (text := tmp_path / "text.txt").write_text(tiny.foreign_text(), encoding="utf-8")
    student = glotta.extend_tokenizer(base_model(), text, new_tokens=30, output=tmp_path / "extended")
    chats = [tiny.chat("the cat", tiny.foreign_text(9, seed)) for seed in range(3)]
    run = glotta.train(recipe_for(chats, student, data={"train": taught_by(base_model())}, train={"steps": 1}))
    divergence, count = summed(student, base_model(), chats)
    assert run.loss == pytest.approx(divergence / count, rel=1e-3)


def test_scoring_goes_on_where_it_stopped_and_a_resume_ends_alike_even_without_the_cache(
    recipe_for, larger, tmp_path, monkeypatch
):
    monkeypatch.setitem(teacher._TOKENS_OF_A_FILE, "cpu", 100)
    monkeypatch.setenv("GLOTTA_CACHE", str(tmp_path / "cache"))
    recipe = recipe_for(data={"train": taught_by(larger)}, train={"steps": 4}, checkpoint={"every": 2})
    add, added = predictions.Predictions.add, []

    def stopping_once(self, segments, found):
        if len(added) == 2 and not (tmp_path / "stopped").exists():
            (tmp_path / "stopped").touch()
            raise KeyboardInterrupt
        added.append([segment.key for segment in segments])
        add(self, segments, found)

    monkeypatch.setattr(predictions.Predictions, "add", stopping_once)
    with pytest.raises(KeyboardInterrupt):
        glotta.train(recipe)
    whole = glotta.train(recipe)
    assert sum(map(len, added)) == len({key for keys in added for key in keys}) == 12
    shutil.rmtree(tmp_path / "cache")
    tiny.assert_same_weights(
        glotta.train(recipe, [f"output={tmp_path / 'b'}"], from_checkpoint=checkpoint_of(whole, 2)), whole
    )
    with pytest.raises(glotta.UserError, match="the teachers, or their weights: the contents differ"):
        glotta.train(recipe_for(data={"train": taught_by(larger, teacher_weight=2)}, train={"steps": 4}))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tokens": tiny.sentencepiece()}, "teacher .*other has another vocabulary"),
        ({"tokens": tiny.tokenizer(None, specials=())}, r"lacks tokens .*<\|im_start\|>"),
        ({"max_position_embeddings": 16}, "data.max_length=16"),
    ],
)
def test_a_teacher_that_does_not_suit_is_refused_by_name(recipe_for, tmp_path, options, cause):
    with pytest.raises(glotta.UserError, match=cause):
        glotta.check(recipe_for(data={"train": taught_by(tiny.save_model(tmp_path / "other", **options))}))
