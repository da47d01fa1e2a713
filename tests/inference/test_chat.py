import io

import pytest

import glotta
from glotta.inference.decoding import Decoder
from glotta.inference.streaming import TextStream
from tests.support import tiny
from tests.support.tiny import chat


@pytest.fixture
def typed(monkeypatch):
    return lambda *lines: monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(lines)))


@pytest.fixture
def prompts(monkeypatch):
    """The text of each prompt that the model is given."""
    seen, original = [], Decoder.continue_all

    def continue_all(self, prompts, *arguments, **options):
        seen.append(tiny.tokenizer().decode(prompts[0]))
        return original(self, prompts, *arguments, **options)

    monkeypatch.setattr(Decoder, "continue_all", continue_all)
    return seen


def rendered(conversation):
    return tiny.tokenizer().apply_chat_template(conversation["messages"], tokenize=False, add_generation_prompt=True)


def test_a_piped_chat_remembers_until_reset_and_prints_only_answers(recipe_for, cli, typed):
    lessons = [chat("the cat", "вода 漢", "then", "a dog"), chat("then", "a stone")]
    run = glotta.train(recipe_for(lessons, train={"steps": 60, "learning_rate": 1e-2}))
    typed("the cat", "", "then", "/rest", "/reset", "then", "/exit", "the cat")
    status, output, error = cli("chat", run.folder)
    assert (status, output) == (0, "вода 漢\na dog\na stone\n")
    assert "/rest is not a command" in error


def test_the_oldest_exchanges_leave_a_full_context_and_the_system_turn_stays(tmp_path, typed, prompts, capsys):
    folder, questions = tiny.save_model(tmp_path, max_position_embeddings=64), [word * 20 for word in (" a", " cat")]
    typed(*questions)
    history = glotta.chat(folder, system="green", max_new_tokens=8)
    assert prompts == [rendered(chat(question.strip(), system="green")) for question in questions]
    assert [message["role"] for message in history] == ["system", "user", "assistant"]
    assert "the history loses its oldest 1 exchange" in capsys.readouterr().err


def test_ctrl_c_ends_an_answer_and_the_chat_goes_on_from_what_was_shown(
    base_model, typed, prompts, monkeypatch, capsys
):
    original = TextStream.__call__

    def interrupted(self, ids):
        if len(ids) == 6:
            raise KeyboardInterrupt
        return original(self, ids)

    monkeypatch.setattr(TextStream, "__call__", interrupted)
    typed("a cat", "a dog")
    first, second = (message["content"] for message in glotta.chat(base_model())[1::2])
    assert capsys.readouterr().out == f"{first}\n{second}\n"
    assert first == glotta.generate(base_model(), "a cat", max_new_tokens=5).replace("\ufffd", "") != ""
    assert prompts[1] == rendered(chat("a cat", first, "a dog"))


def test_a_character_of_several_tokens_is_written_once_it_is_whole():
    tokenizer, written = tiny.tokenizer(), []
    stream, ids = TextStream(tokenizer.decode, written.append), tokenizer.encode("漢🙂字")
    for length in range(1, len(ids)):
        stream(ids[:length])
    assert written == ["漢", "🙂"]


def test_a_model_that_does_not_chat_and_a_question_beyond_the_context_give_status_2(base_model, tmp_path, cli, typed):
    typed("漢" * 200)
    length = len(tiny.tokenizer().encode(rendered(chat("漢" * 200))))
    message = f"The prompt has {length} tokens and the model takes 512.\nShorten it.\n"
    assert cli("chat", base_model())[::2] == (2, message)
    status, _, error = cli("chat", tiny.save_model(tmp_path, tokens=tiny.tokenizer(template=None)))
    assert (status, "is not tuned to chat" in error) == (2, True)
