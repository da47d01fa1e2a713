"""`translate` and `answers`, on tiny models that have learned what to say."""

import pytest
from sacrebleu.metrics import CHRF

import glotta
from glotta.evaluation.tasks.answers import has_loop
from glotta.evaluation.tasks.translate import Direction
from glotta.inference.generation import Generator
from tests.support import tiny

BY_HEART = {"steps": 120, "learning_rate": 0.01, "batch_size": 3}
RUSSIAN, ENGLISH = "Сегодня в городе идёт дождь.", "It is raining in the town today."


def test_answers_are_judged_by_stop_language_and_loop(recipe_for, tmp_path):
    chats = [tiny.chat("cat", RUSSIAN), tiny.chat("dog", ENGLISH), tiny.chat("green", "the dog runs " * 60)]
    run = glotta.train(recipe_for(chats, train=BY_HEART))
    result = glotta.evaluate(run, tmp_path / "data.jsonl", task="answers", language="ru", max_new_tokens=64)
    judged = [(each["stops"], each["in_language"], each["loops"]) for each in result.details]
    assert judged == [(True, True, False), (True, False, False), (False, False, True)]
    assert (result.stop_rate, result.language_rate, result.loop_rate) == (2 / 3, 1 / 3, 1 / 3)


@pytest.mark.parametrize(
    ("text", "loops"),
    [
        ("Well. " + "I do not know what it is. " * 3, True),
        ("".join(f"{n}. Съешьте яблоко.\n" for n in range(1, 12)), True),
        ("我不知道，" * 6, True),
        ("So" + "!" * 80, True),
        ("No, no, no, no. Ha ha ha!", False),
        ("I do not know what it is, nor do I care to. " * 2, False),
        ("| a | b |\n|" + "-" * 70 + "|\n| one | two |", False),
        ("".join(f"7 times {n} is {7 * n}\n" for n in range(1, 11)), False),
    ],
)
def test_a_loop_is_a_long_threefold_repetition(text, loops):
    assert has_loop(text) == loops


def test_a_chat_model_is_asked_to_translate_and_the_score_is_sacrebleus(recipe_for, tmp_path):
    sources, made = [ENGLISH, "The dog is running home."], [RUSSIAN, "Собака бежит."]
    chats = [
        tiny.chat(Direction("English", "Russian").request(source), text)
        for source, text in zip(sources, made, strict=True)
    ]
    run, references = (
        glotta.train(recipe_for(chats, train=BY_HEART)),
        ["В городе сегодня дождь.", "Собака бежит домой."],
    )
    for name, lines in {"en.txt": sources, "ru.txt": references}.items():
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
    result = glotta.evaluate(run, tmp_path / "en.txt", task="translate", reference=tmp_path / "ru.txt")
    assert [each["generated"] for each in result.details] == made
    assert result.chrf == CHRF(word_order=2).corpus_score(made, [references]).score


def test_a_base_model_is_shown_other_records_and_never_its_own_answer(tmp_path, monkeypatch):
    model, prompts, encode = tiny.save_model(tmp_path / "model", tokens=tiny.tokenizer(None)), [], Generator.encode_text
    monkeypatch.setattr(Generator, "encode_text", lambda self, text: prompts.append(text) or encode(self, text))
    records = [{"source": f"Day {n}.", "reference": f"<{n}>"} for n in range(6)]
    data = tiny.write_jsonl(tmp_path / "data.jsonl", records)
    result = glotta.evaluate(model, data, task="translate", language="udm", max_new_tokens=8)
    full = [prompt for prompt in prompts if prompt.count("Udmurt:") == 4]
    assert [(f": Day {n}.\nUdmurt:" in prompt, f"<{n}>" in prompt) for n, prompt in enumerate(full)] == [
        (True, False)
    ] * 6
    assert not any("\n" in each["generated"] for each in result.details)
