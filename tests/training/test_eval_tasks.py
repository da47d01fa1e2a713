"""The recipe's `eval`: tasks that are scored at each validation."""

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import glotta
from tests.support import tiny
from tests.support.checkpoints import checkpoint_of
from tests.support.pages import Page

TASKS = [{"task": "pairs", "data": "pairs.jsonl"}, {"task": "choice", "data": {"path": "quiz.jsonl", "name": "quiz"}}]
TRAIN = {"steps": 4, "eval_every": 2, "learning_rate": 0.02}


@pytest.fixture(autouse=True)
def _test_sets(tmp_path):
    tiny.write_jsonl(tmp_path / "pairs.jsonl", tiny.minimal_pairs(40))
    tiny.write_jsonl(tmp_path / "quiz.jsonl", tiny.questions(40))


@pytest.mark.parametrize(
    "strategy", [None, *(pytest.param(each, marks=pytest.mark.slow) for each in ("fsdp", "deepspeed"))]
)
def test_the_curves_are_what_eval_gives_for_those_weights(recipe_for, base_model, tmp_path, strategy):
    train = TRAIN | {"strategy": strategy}
    recipe = recipe_for(tiny.documents(20), eval=TASKS, train=train, checkpoint={"every": 2}, log={"to": "tensorboard"})
    run = glotta.train(recipe, devices=2 if strategy else 1)
    models, lines = [base_model(), checkpoint_of(run, 2), run], tiny.metrics(run, "eval_accuracy")
    pairs, quiz = (
        glotta.evaluate(models, tmp_path / f"{name}.jsonl", task=task)
        for name, task in (("pairs", "pairs"), ("quiz", "choice"))
    )
    assert lines == [
        {
            "step": step,
            "eval_accuracy": {"pairs.jsonl": ours.accuracy, "quiz": asked.accuracy},
            "eval_files": lines[0]["eval_files"],
            "eval_accuracy_per_byte": {"quiz": asked.accuracy_per_byte},
        }
        for step, ours, asked in zip((0, 2, 4), pairs, quiz, strict=True)
    ]
    expected = [each.accuracy for each in quiz]
    assert len(set(expected)) > 1
    tracked = EventAccumulator(str(run.folder / "tensorboard")).Reload().Scalars("eval_accuracy/quiz")
    assert [each.value for each in tracked] == pytest.approx(expected)
    assert Page(run.folder / "report.html").lines(2)["accuracy"]["y"] == pytest.approx(expected)


def test_it_leaves_training_as_it_is_and_may_be_added_on_a_resume(recipe_for):
    settings = {"lora": {"dropout": 0.1}, "train": TRAIN, "checkpoint": {"every": 2}}
    plain = glotta.train(recipe_for(output="plain", **settings))
    tested = glotta.train(recipe_for(eval=TASKS, **settings), from_checkpoint=checkpoint_of(plain, 2))
    tiny.assert_same_weights(tested, plain)
    assert [line["step"] for line in tiny.metrics(tested, "eval_accuracy")] == [4]


@pytest.mark.parametrize(
    ("tasks", "cause"),
    [
        (
            {"task": "pairs", "data": "quiz.jsonl"},
            r'(?s)quiz.jsonl, line 1: the record lacks "good".*data.on_bad_record',
        ),
        ({"task": "answers", "data": "quiz.jsonl"}, "pairs.*choice"),
        ([TASKS[0]] * 2, "the same name"),
        ({"task": "pairs", "data": "absent.csv"}, "absent.csv"),
    ],
)
def test_a_mistake_shows_in_check(recipe_for, tasks, cause):
    with pytest.raises(glotta.UserError, match=cause):
        glotta.check(recipe_for(eval=tasks))


def test_runs_that_were_scored_on_other_questions_of_the_same_name_do_not_compare(recipe_for, tmp_path):
    first = glotta.train(recipe_for(output="first", eval=TASKS[0], train={"steps": 1}))
    tiny.write_jsonl(tmp_path / "pairs.jsonl", tiny.minimal_pairs(9))
    second = glotta.train(recipe_for(output="second", eval=TASKS[0], train={"steps": 1}))
    assert "the runs differ in that file" in Page(glotta.report([first, second], tmp_path / "a.html")).text
