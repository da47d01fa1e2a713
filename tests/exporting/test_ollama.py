"""Exports in the real Ollama."""

import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from jinja2 import TemplateError
from transformers import AutoModelForCausalLM, AutoTokenizer

import glotta
from glotta.exporting.gguf.export import write_gguf
from glotta.exporting.gguf.ollama.markup import Markup
from glotta.exporting.gguf.ollama.modelfile import template_lines
from glotta.model import StoredModel, Trust
from glotta.recipe import Source
from glotta.tokenizer import ChatFormat
from tests.support import tiny
from tests.support.gguf_models import (
    HINDI,
    RECENT,
    TEXT,
    exported,
    field,
    gemma_tokenizer,
    qwen35_tokenizer,
    save,
    save_recent,
    stock,
)
from tests.support.ollama import Ollama, free_port, needs_ollama, request, running
from tests.support.plain import plain_model
from tests.support.stock import Stock
from tests.support.tiny import needs_llama_cpp

pytestmark = needs_ollama


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def call(name, **arguments):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {
        "type": "function",
        "function": {"name": name, "description": 'Is "a" < b, or: não?', "parameters": parameters},
    }


SYSTEM, QUESTION, ANSWER = said("system", "Be brief.\n"), said("user", " Olá, {{ you }}\n"), said("assistant", "Oi")
CHATS = {
    "one question": [QUESTION],
    "system": [SYSTEM, QUESTION],
    "history": [SYSTEM, QUESTION, ANSWER, said("user", "E então?"), said("assistant", "Nada"), QUESTION],
    "assistant first": [ANSWER, QUESTION],
    "assistant after system": [SYSTEM, ANSWER, QUESTION],
    "prefilled": [QUESTION, ANSWER, QUESTION, said("assistant", "Era uma")],
    "later system": [QUESTION, ANSWER, SYSTEM, QUESTION],
}
TOOLS = [
    tool("weather", city={"type": "string", "description": "A, b"}, days={"type": "integer"}),
    tool("time", zone={"type": "string", "enum": ["UTC", "BRT"]}),
]
CALL, RESULT = call("weather", city='São "Paulo", SP\\', days=2), said("tool", '{"sky":"clear"}')
TOOL_USES = CHATS | {
    "a call": [QUESTION, said("assistant", "", tool_calls=[CALL]), RESULT],
    "two calls": [SYSTEM, QUESTION, said("assistant", "", tool_calls=[CALL, call("time", zone="UTC")]), RESULT, RESULT],
    "an earlier call": [QUESTION, said("assistant", "Um momento.", tool_calls=[CALL]), RESULT, ANSWER, QUESTION],
}


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    server = Ollama(tmp_path_factory.mktemp("ollama"))
    with server.serving():
        yield server


@pytest.fixture(scope="module")
def any_gguf(tmp_path_factory):
    return exported(save(tmp_path_factory.mktemp("any"))).gguf


def serve_template(ollama, gguf, folder, tokenizer):
    lines = template_lines(Markup(ChatFormat(tokenizer, tokenizer.chat_template), ""))
    (folder / "Modelfile").write_text("\n".join([f"FROM {gguf}", *lines]), encoding="utf-8")
    ollama.create(folder)


def prompts(tokenizer, conversations, tools=None):
    """What transformers makes of each conversation that the template takes."""
    found = {}
    for name, messages in conversations.items():
        ending = {"continue_final_message" if name == "prefilled" else "add_generation_prompt": True}
        with suppress(TemplateError):
            found[name] = tokenizer.apply_chat_template(messages, tools, tokenize=False, **ending)
    assert "one question" in found
    return found


@pytest.mark.parametrize(
    "name", ["smollm2", "llama3", "llama3_1", "gemma3", "gemma4", "phi3_5", "phi4", "phi4_mini", "qwen3", "mistral_v3"]
)
def test_the_prompt_is_that_of_the_chat_template(ollama, any_gguf, tmp_path, name):
    tokenizer = with_template(stock(name))
    serve_template(ollama, any_gguf, tmp_path, tokenizer)
    expected = prompts(tokenizer, CHATS)
    assert {name: ollama.prompt(CHATS[name]) for name in expected} == expected


@pytest.mark.parametrize(
    "name", ["qwen2_5", "qwen3", "qwen3_5_nothink", "qwen3_5_think", "mistral_medium_3_5", "chatml"]
)
def test_tools_calls_and_results_are_written_as_the_chat_template_writes_them(ollama, any_gguf, tmp_path, name, capsys):
    # ChatML has no tools of its own, and gets glotta's.
    tokenizer = with_template(Stock(name, template=tiny.CHATML).run.chat.template if name == "chatml" else stock(name))
    serve_template(ollama, any_gguf, tmp_path, tokenizer)
    warnings = capsys.readouterr().err
    for conversations, tools in ((CHATS, None), (TOOL_USES, TOOLS)):
        expected = prompts(tokenizer, conversations, tools)
        if name == "mistral_medium_3_5":  # it writes its settings before the first question, wherever that is
            assert expected.pop("assistant after system")
            assert "such as one of: system, assistant, user" in warnings
        assert {name: ollama.prompt(conversations[name], tools) for name in expected} == expected


def with_template(template):
    return tiny.tokenizer(template, bos="<s>")


def test_an_answer_that_the_template_refuses_to_begin_with_follows_an_empty_question(ollama, any_gguf, tmp_path):
    serve_template(ollama, any_gguf, tmp_path, tokenizer := with_template(stock("gemma3")))
    expected = tokenizer.apply_chat_template(
        [said("user", ""), ANSWER, QUESTION], tokenize=False, add_generation_prompt=True
    )
    assert ollama.prompt([ANSWER, QUESTION]) == expected


@pytest.mark.parametrize("name", ["llama", *RECENT])
def test_each_family_has_the_prompt_length_and_the_probabilities_of_transformers(ollama, tmp_path, name):
    model = save(tmp_path) if name == "llama" else save_recent(tmp_path, name)
    ollama.create(exported(model).folder)
    messages = tiny.chat(TEXT, "the green   river\n\n\nsleeps", "under the stones", system="Be brief.")["messages"]
    ids = AutoTokenizer.from_pretrained(model).apply_chat_template(messages, add_generation_prompt=True).input_ids
    answer = ollama.chat(messages, new_tokens=4, format={"type": "boolean"}, logprobs=True, top_logprobs=10)
    found = torch.tensor([each["logprob"] for each in answer["logprobs"][0]["top_logprobs"]])
    wider = {"sliding_window": 25} if "gemma" in name else {}  # Ollama's window holds one token more than it is told
    expected = (
        AutoModelForCausalLM.from_pretrained(model, **wider)(torch.tensor([ids]))
        .logits[0, -1]
        .log_softmax(-1)
        .topk(10)
        .values
    )
    assert answer["prompt_eval_count"] == len(ids)
    torch.testing.assert_close(found, expected, atol=0.02, rtol=0)


def with_own_tokenizer(folder, text):
    """A Llama with a tokenizer that glotta has trained, and so with Qwen 3.5's splitting rule."""
    corpus = tiny.write_jsonl(folder / "corpus.jsonl", [{"text": text}] * 3)
    glotta.train_tokenizer([corpus], vocab_size=400, output=folder / "tokenizer")
    tokenizer = AutoTokenizer.from_pretrained(folder / "tokenizer", chat_template=None)
    return exported(save(folder, tokens=tokenizer)), tokenizer


def count_tokens(ollama, folder, text):
    ollama.create(folder)
    return ollama.chat([said("user", text)])["prompt_eval_count"]


def test_a_vocabulary_without_combining_marks_gets_a_rule_that_ollama_has(ollama, tmp_path):
    result, tokenizer = with_own_tokenizer(tmp_path, TEXT)
    assert field(result.gguf, "tokenizer.ggml.pre") == "qwen2"
    assert count_tokens(ollama, result.folder, TEXT) == len(tokenizer(TEXT).input_ids)


def test_the_command_in_the_warning_keeps_hindi_words_whole(ollama, tmp_path, capsys):
    result, tokenizer = with_own_tokenizer(tmp_path, HINDI)
    assert count_tokens(ollama, result.folder, HINDI) > 2 * len(tokenizer(HINDI).input_ids)
    program, *arguments = re.search("gguf-new-metadata .*", capsys.readouterr().err)[0].split()
    subprocess.run([Path(sys.executable).with_name(program), *arguments], cwd=result.folder, check=True)
    (result.folder / arguments[-1]).replace(result.gguf)
    assert count_tokens(ollama, result.folder, HINDI) == len(tokenizer(HINDI).input_ids)


def test_a_gemma_4_with_another_chat_format_is_warned_of(ollama, tmp_path, capsys):
    model = save(tmp_path, "gemma4_text", gemma_tokenizer("gemma3"), **RECENT["gemma4"][1])
    ollama.create(exported(model).folder)
    assert "<|turn>" in ollama.prompt([QUESTION])
    assert "which this model does not use" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("tokenizer", [tiny.tokenizer, qwen35_tokenizer], ids=["json", "spelled-out"])
def test_a_call_that_a_model_has_learned_comes_back_as_a_call(ollama, recipe_for, tmp_path, tokenizer):
    tools, question = [tool("time", zone={"type": "string"})], said("user", "the cat")
    record = {"tools": tools, "messages": [question, said("assistant", "", tool_calls=[call("time", zone="UTC")])]}
    base = tiny.save_model(tmp_path / "base", tokens=tokenizer(), max_position_embeddings=2048)
    train = {"steps": 150, "learning_rate": 0.01, "batch_size": 1}
    ollama.create(
        exported(glotta.train(recipe_for([record], base, data={"max_length": 2048}, train=train)).folder).folder
    )
    answer = ollama.chat([question], tools, new_tokens=200, context=2048)
    (made,) = answer["message"]["tool_calls"]
    assert (made["function"]["name"], made["function"]["arguments"], answer["done_reason"]) == (
        "time",
        {"zone": "UTC"},
        "stop",
    )


@pytest.mark.slow
@pytest.mark.real_model
@needs_llama_cpp
@pytest.mark.parametrize("type", ["f16", "q4_k_m"])
def test_ollama_and_llama_cpp_answer_a_real_chat_with_our_prompt_ids_and_stop(ollama, tmp_path, type):
    source = StoredModel("HuggingFaceTB/SmolLM2-135M-Instruct", Trust())
    text = [Source(path=str(tiny.REPOSITORY / "docs" / "design.md"))] if type == "q4_k_m" else []
    write_gguf(source, gguf := tmp_path / "model.gguf", type, "chat", text)
    messages = tiny.chat("Olá! Привет!", "Hello!", "What is the capital of France?")["messages"]
    prompt = source.chat.render(messages, prompt=True)
    ids = source.encoder.encode_rendered(prompt, [])[0].tolist()

    ollama.create(tmp_path)
    answer = ollama.chat(messages, new_tokens=300)
    assert (ollama.prompt(messages), answer["prompt_eval_count"], answer["done_reason"]) == (prompt, len(ids), "stop")
    assert "Paris" in answer["message"]["content"]

    port = free_port()
    command = ["llama-server", "-m", gguf, "--host", "127.0.0.1", "--port", str(port), "-c", "512", "-t", "1"]
    with running(command, port, "/health", tmp_path / "server.log"):
        rendered = request(port, "/apply-template", {"messages": messages})["prompt"]
        tokens = request(port, "/tokenize", {"content": rendered, "add_special": True})["tokens"]
        reply = request(port, "/v1/chat/completions", {"messages": messages, "temperature": 0, "max_tokens": 300})
    (choice,) = reply["choices"]
    assert (tokens, reply["usage"]["prompt_tokens"], choice["finish_reason"]) == (ids, len(ids), "stop")
    assert "Paris" in choice["message"]["content"]
    if type == "f16":
        written = plain_model(source.files.name).generate(torch.tensor([ids]), do_sample=False, max_new_tokens=300)
        expected = source.tokenizer.decode(written[0, len(ids) :], skip_special_tokens=True)
        assert answer["message"]["content"] == choice["message"]["content"] == expected
