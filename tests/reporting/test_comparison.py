"""The report on several runs, and on the user's own prompts."""

import glotta
from tests.support import tiny
from tests.support.pages import Page


def best_of(file):
    page = Page(file)
    return page.marked[1 : 1 + sum(attributes.get("class") == "best" for _, attributes in page.tags)], page.text


def test_the_better_run_is_marked_where_the_runs_compare_and_their_answers_stand_side_by_side(recipe_for, tmp_path):
    def train(name, rate, held_out="held.jsonl"):
        return glotta.train(
            recipe_for(output=name, data={"validation": held_out}, train={"steps": 6, "learning_rate": rate})
        )

    for name, seed in (("held.jsonl", 1), ("other.jsonl", 2)):
        tiny.write_jsonl(tmp_path / name, tiny.chats(3, seed))
    slow, fast, other = train("slow", 1e-5), train("fast", 1e-2), train("other", 1e-5, "other.jsonl")
    marked, text = best_of(glotta.report([slow, fast], tmp_path / "a.html"))
    assert marked == [f"{tiny.curve(fast, key)[-1]:.3f}" for key in ("loss", "val_loss", "val_bits_per_byte")]
    assert "Answers side by side" in text
    assert "no answers to the same prompt" not in text

    marked, text = best_of(glotta.report([other, fast], tmp_path / "b.html"))
    assert marked == [f"{fast.loss:.3f}"]
    assert "Validation loss does not compare, since the runs differ in held-out data." in text


def test_the_base_and_the_result_answer_the_users_prompts(recipe_for, base_model, tmp_path, cli):
    run = glotta.train(recipe_for(train={"steps": 20, "learning_rate": 0.01}))
    (prompts := tmp_path / "prompts.txt").write_text("my <own> question\n")
    assert cli("report", run.folder, "--prompts", prompts, "--max-new-tokens", 5)[0] == 0
    answers = [glotta.generate(model, "my <own> question", max_new_tokens=5).strip() for model in (base_model(), run)]
    text = Page(run.folder / "report.html").text.partition("my <own> question")[2]
    assert -1 < text.find(answers[0]) < text.find(answers[1], 1)
