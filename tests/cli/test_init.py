import shlex
import subprocess
import sys

import pytest
import yaml

import glotta
from glotta.data import survey
from tests.support import tiny

PAIRS = [{"prompt": f"the cat {n}", "chosen": "stone", "rejected": "green"} for n in range(8)]


def recipe_from(tmp_path, records, base):
    return yaml.safe_load(glotta.init(tiny.write_jsonl(tmp_path / "data.jsonl", records), base))


@pytest.mark.parametrize(
    ("records", "objective", "has_lora"),
    [(tiny.chats(8), "causal", True), (PAIRS, "dpo", True), (tiny.documents(20), "causal", False)],
)
def test_the_recipe_trains_as_it_is_wherever_it_is_saved(
    records, objective, has_lora, base_model, cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tiny.write_jsonl(tmp_path / "my [data]" / "a.jsonl", records).parent)
    status, output, _ = cli("init", "a.jsonl", "--base", base_model())
    monkeypatch.chdir(tmp_path)
    (tmp_path / "recipe.yaml").write_text(output, encoding="utf-8")
    recipe, run = glotta.load_recipe("recipe.yaml"), glotta.train("recipe.yaml", ["log.to=[]"])
    assert (status, recipe.train.objective, recipe.lora is not None) == (0, objective, has_lora)
    assert f"about {run.steps} step" in output
    assert ("from scratch" in output) == (not has_lora)


def test_max_length_holds_the_longest_conversation_within_the_models_positions(tmp_path, base_model):
    lengths = [
        recipe_from(tmp_path, [tiny.chat("cat " * words, "a")], base_model())["data"]["max_length"]
        for words in (3, 300, 3000)
    ]
    assert lengths == [256, 512, 512]


def test_more_data_gets_larger_batches_and_fewer_epochs(tmp_path, base_model):
    small, large = (recipe_from(tmp_path, tiny.chats(count, longest=3), base_model())["train"] for count in (60, 2000))
    assert [(train["epochs"], train["batch_size"]) for train in (small, large)] == [(3, 4), (2, 32)]


def test_the_size_of_large_data_is_estimated_from_its_start(tmp_path, base_model, monkeypatch):
    monkeypatch.setattr(survey, "MOST_RECORDS", 3000)
    path = tiny.write_jsonl(tmp_path / "data.jsonl", [{"text": "cat " * 250}] * 12_000)
    found = survey.read_excerpt(glotta.recipe.Source(path=str(path))).survey(len)
    assert len(found.lengths) == 3000
    assert found.records == pytest.approx(12_000, rel=0.3)


def test_bad_records_are_named_and_skipped(tmp_path, base_model, capsys):
    greeting = {"messages": [{"role": "assistant", "content": "d"}]}
    recipe = recipe_from(tmp_path, [tiny.chat("a", "b"), {"messages": []}, {"text": "c"}, greeting], base_model())
    error = capsys.readouterr().err
    assert recipe["data"]["on_bad_record"] == "skip"
    assert "data.jsonl, line 2" in error
    assert "line 3: a document in a source of conversations" in error
    assert "line 4: it has no assistant turn to learn" in error


@pytest.mark.parametrize(
    ("record", "columns"),
    [
        ({"pergunta": "a", "resposta": "b"}, "prompt=pergunta,completion=resposta"),
        ({"id": 7, "lang": "pt", "resposta": "É ali.", "pergunta": "Onde é?"}, "prompt=pergunta,completion=resposta"),
        (
            {"question_id": "q1", "gold_answer": "4", "user_question": "2+2"},
            "prompt=user_question,completion=gold_answer",
        ),
        ({"url": "https://example.org/a", "body, raw": "Era uma vez."}, "text=body, raw"),
        ({"id": "c1", "log": tiny.chat("a", "b")["messages"]}, "messages=log"),
    ],
)
def test_the_columns_that_are_suggested_give_a_recipe_for_the_right_ones(tmp_path, cli, base_model, record, columns):
    path = tiny.write_jsonl(tmp_path / "a.jsonl", [record])
    status, output, error = cli("init", path, "--base", base_model())
    assert (status, output, f"--columns {shlex.quote(columns)}" in error) == (2, "", True), error
    recipe = yaml.safe_load(cli("init", path, "--base", base_model(), "--columns", columns)[1])
    assert ",".join(map("=".join, recipe["data"]["train"]["columns"].items())) == columns


def test_no_column_is_suggested_where_the_values_do_not_tell(tmp_path, cli):
    path = tiny.write_jsonl(tmp_path / "a.jsonl", [{"a": "one two", "b": "three four", "c": "five six"}])
    assert "--columns prompt=COLUMN,completion=COLUMN" in cli("init", path)[2]


def test_the_recipe_to_start_from_has_the_base_that_was_given(tmp_path, cli, base_model):
    (path := tmp_path / "a.txt").write_bytes("Вчера мы долго гуляли".encode("cp1251"))
    assert f"model: {{base: {base_model()}}}" in cli("init", path, "--base", base_model())[2]


@pytest.mark.parametrize(
    ("name", "content", "key"),
    [
        ("a.txt", "Вчера мы долго гуляли".encode("cp1251"), "encoding"),
        ("a.csv", b"Q,A", "columns"),
        ("split/a", b"", None),
    ],
)
def test_a_recipe_to_start_from_comes_only_with_a_remedy_that_needs_one(tmp_path, name, content, key):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    with pytest.raises(glotta.UserError) as caught:
        glotta.init(path if key else path.with_name("absent.jsonl"))  # whose remedy names the folder "split"
    assert caught.value.remedy.endswith(f"{key}: ...}}}}") == ("A recipe to start" in str(caught.value)) == bool(key)


def test_the_default_base_is_named_even_where_the_hub_is_out_of_reach(tmp_path, monkeypatch, capsys):
    def unreachable(*_, **__):
        raise OSError("no connection")

    monkeypatch.setattr("huggingface_hub.snapshot_download", unreachable)
    assert recipe_from(tmp_path, tiny.chats(3), None)["model"] == {"base": "HuggingFaceTB/SmolLM2-135M-Instruct"}
    assert "Lengths are guessed" in capsys.readouterr().err


def test_init_imports_no_torch(tmp_path, base_model):
    data = tiny.write_jsonl(tmp_path / "data.jsonl", tiny.chats(3))
    command = [sys.executable, "-X", "importtime", "-m", "glotta", "init", data, "--base", base_model()]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not {"torch", "transformers"} & {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
