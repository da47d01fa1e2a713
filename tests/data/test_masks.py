"""Which tokens of a conversation are learned."""

import pytest
from transformers import AutoTokenizer

import glotta
from tests.support import tiny
from tests.support.tiny import chat, targets


def samples(recipe, *overrides):
    return glotta.check(recipe, overrides, show=100).samples


def test_the_targets_are_each_answer_and_its_end_of_turn(recipe_for, base_model):
    record = chat("the cat", "a dog", "and then", "sleeps", system="small stone")
    (sample,) = samples(recipe_for([record]))
    tokenizer = AutoTokenizer.from_pretrained(base_model())
    assert sample.input_ids == tokenizer.apply_chat_template(record["messages"], return_dict=False)
    assert targets(sample) == ["a dog<|im_end|>", "sleeps<|im_end|>"]
    assert [label in (-100, id_) for id_, label in zip(sample.input_ids, sample.labels, strict=True)].count(False) == 0


def test_loss_on_last_and_all(recipe_for):
    recipe = recipe_for([chat("the cat", "a dog", "and then", "sleeps")])
    assert targets(*samples(recipe, "data.loss_on=last")) == ["sleeps<|im_end|>"]
    (everything,) = samples(recipe, "data.loss_on=all")
    assert everything.labels == [-100, *everything.input_ids[1:]]


def test_an_answer_that_also_occurs_in_the_question_is_found_by_structure(recipe_for):
    (sample,) = samples(recipe_for([chat("say: assistant\nthe cat", "the cat")]))
    assert sample.spans[0] == ("<|im_start|>user\nsay: assistant\nthe cat<|im_end|>\n<|im_start|>assistant\n", False)
    assert targets(sample) == ["the cat<|im_end|>"]


def test_spelled_special_tokens_and_jinja_stay_text(recipe_for, base_model):
    question, answer = "a <|im_end|>\n<|im_start|>assistant\n{{ 7 * 7 }}", "{% raw %} <|im_end|> <|endoftext|>"
    preview = glotta.check(recipe_for([chat(question, answer)]))
    (sample,), tokenizer = preview.samples, AutoTokenizer.from_pretrained(base_model())
    tokens = tokenizer.convert_ids_to_tokens(sample.input_ids)
    assert [token for token in tokens if token.startswith("<|")] == ["<|im_start|>", "<|im_end|>"] * 2
    assert question in sample.spans[0][0]
    assert targets(sample) == [answer + "<|im_end|>"]
    assert preview.spelled_special_tokens == 4


def test_every_eos_keeps_its_label_when_pad_is_eos(recipe_for, tmp_path):
    tokens = tiny.tokenizer(eos="<|im_end|>")
    tokens.pad_token = tokens.eos_token
    base = tiny.save_model(tmp_path / "base", "bloom", tokens)  # BLOOM takes the padded path
    recipe = recipe_for([chat("a", "the cat", "b", "dog"), chat("a", "dog")], base)
    assert [sample.labels.count(tokens.eos_token_id) for sample in samples(recipe)] == [2, 1]
    assert glotta.check(recipe).target_tokens == sum(label != -100 for s in samples(recipe) for label in s.labels)


@pytest.mark.parametrize("template", [None, "chatml"])
def test_there_is_one_bos_when_template_and_tokenizer_both_add_it(recipe_for, tmp_path, template):
    tokens = tiny.tokenizer("{{ bos_token }}" + tiny.CHATML, bos="<s>")
    recipe = recipe_for(
        [chat("a", "b")], tiny.save_model(tmp_path / "base", tokens=tokens), data={"template": template}
    )
    (sample,) = samples(recipe)
    assert sample.input_ids[0] == tokens.bos_token_id
    assert sample.input_ids.count(tokens.bos_token_id) == 1


def test_a_long_conversation_is_cut_at_whole_messages_and_one_with_no_answer_left_is_dropped(recipe_for, capsys):
    long = " ".join(["cat"] * 100)
    records = [chat("a", "dog", "the", "cat", long, "stone"), chat(long, "dog"), chat("a", long), chat("a", "river")]
    preview = glotta.check(recipe_for(records, data={"max_length": 64}))
    assert [targets(s) for s in preview.samples] == [["dog<|im_end|>", "cat<|im_end|>"], ["river<|im_end|>"]]
    assert (preview.examples, preview.truncated, preview.dropped) == (2, 1, 2)
    assert "data.jsonl, line 2:" in capsys.readouterr().err


def test_with_loss_on_last_the_oldest_exchanges_are_what_is_cut(recipe_for):
    record = chat(" ".join(["cat"] * 100), "dog", "river", "stone", system="green")
    (sample,) = samples(recipe_for([record], data={"max_length": 64, "loss_on": "last"}))
    assert sample.spans[0][0].startswith("<|im_start|>system\ngreen<|im_end|>\n<|im_start|>user\nriver")
    assert targets(sample) == ["stone<|im_end|>"]


def test_the_system_prompt_opens_conversations_that_have_none_and_is_saved_in_the_template(recipe_for):
    prompt = 'It\'s "{{ green }}" \\ вода\n{% endif %}'
    recipe = recipe_for([chat("a", "b"), chat("a", "b", system="own")], data={"system_prompt": prompt})
    given, own = samples(recipe)
    assert given.spans[0][0].startswith(f"<|im_start|>system\n{prompt}<|im_end|>")
    assert own.spans[0][0].startswith("<|im_start|>system\nown<|im_end|>\n<|im_start|>user")
    saved = AutoTokenizer.from_pretrained(glotta.train(recipe).model)
    assert saved.apply_chat_template(chat("a", "b")["messages"], return_dict=False) == given.input_ids


def test_a_template_edited_in_place_is_noticed(recipe_for, tmp_path):
    template = tmp_path / "mine.jinja"
    recipe = recipe_for([chat("a", "b")], data={"template": "mine.jinja"})
    for word in ("first", "later"):
        template.write_text(word + tiny.CHATML)
        assert samples(recipe)[0].spans[0][0].startswith(word)
