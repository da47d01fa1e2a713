import json
from pathlib import Path

import pytest
import yaml

from glotta.errors import UserError
from glotta.recipe.loading import load_recipe, recipe_yaml
from glotta.recipe.schema import Model

MINIMAL = "output: run\nmodel:\n  base: org/name\ndata:\n  train: chats.jsonl\n"  # five lines, ending inside data


@pytest.fixture(autouse=True)
def _work_in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(text, name="recipe.yaml"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_recipe(name)


def refusal(text, name="recipe.yaml"):
    with pytest.raises(UserError) as caught:
        load(text, name)
    return str(caught.value)


def test_output_model_and_training_data_are_enough():
    recipe = load(MINIMAL)
    assert (recipe.model.base, recipe.lora, recipe.data.loss_on) == ("org/name", None, "assistant")


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ("train: {learning_rate: 3e-4}", "train.learning_rate", 0.0003),
        ("train: {tokens: 2e9}", "train.tokens", 2_000_000_000),
        ("train: {warmup_steps: 1e3}", "train.warmup_steps", 1000),
        ("train: {steps: 10_000}", "train.steps", 10_000),
        ("train: {steps: 010}", "train.steps", 10),
        ("train: {batch_size: null}", "train.batch_size", 8),
        ("train:", "train.batch_size", 8),
        ("lora: {}", "lora.rank", 16),
        ("lora: {targets: q_proj}", "lora.targets", ["q_proj"]),
        ("  system_prompt: no", "data.system_prompt", "no"),
        ("  system_prompt: 2024-01-01", "data.system_prompt", "2024-01-01"),
        ("  template: chatml", "data.template", "chatml"),
        ("  validation: 0", "data.validation", 0),
        ("  validation: 1", "data.validation", 1),
        ("  validation: 2e-2", "data.validation", 0.02),
        ("  validation: auto", "data.validation", "auto"),
    ],
)
def test_values_are_read_as_they_are_meant(line, key, value):
    read = load(MINIMAL + line).flat()[key]
    assert (read, type(read)) == (value, type(value))


@pytest.mark.parametrize("sources", ["v.jsonl", "[v.jsonl]", "{path: v.jsonl}", "[{path: v.jsonl}]"])
def test_a_source_may_be_a_path_a_mapping_or_a_list_of_either(sources, tmp_path):
    [source] = load(f"{MINIMAL}  validation: {sources}").data.validation
    assert source.path == str(tmp_path / "v.jsonl")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  lerning_rate: 1", 'line 7: unknown key "train.lerning_rate". Did you mean "learning_rate"?'),
        ("train:\n  lr: 1", 'line 7: unknown key "train.lr". Did you mean "learning_rate"?'),
        ("batch_size: 1", 'line 6: unknown key "batch_size". Did you mean "train.batch_size"?'),
        ("  validation:\n  - a\n  - pth: b", 'line 8: unknown key "data.validation.1.pth". Did you mean "path"?'),
        ("  validation:\n  - name: b", "line 7: data.validation.0.path is required.\nAdd it to the recipe."),
        ("  max_length: long", 'line 6: data.max_length is "long".\nIt should be a whole number or "auto".'),
        ("  loss_on: bot", 'line 6: data.loss_on is "bot".\nIt should be "assistant", "last" or "all".'),
        ("train: {steps: 1.5}", "line 6: train.steps is 1.5.\nIt should be a whole number."),
        ("train: {steps: true}", "line 6: train.steps: expected a number, got true."),
        ("train: {epochs: -1}", "line 6: train.epochs is -1.\nIt should be greater than 0."),
        ("train: {epochs: nan}", 'line 6: train.epochs is "nan".\nIt should be a finite number.'),
        ("train: {betas: [0.9, 2]}", "line 6: train.betas.1 is 2.\nIt should be less than 1."),
        ("train: {steps: 1, epochs: 2}", "line 6: train: epochs and steps exclude each other. Keep one."),
        ("  system_prompt: 1.10", "line 6: data.system_prompt is 1.1, which is not text.\nPut it in quotes."),
        ("seed: 1\nseed: 2", 'line 7: "seed" is already set on line 6.\nKeep one of them.'),
    ],
)
def test_a_mistake_gives_one_message_with_its_line(text, message):
    assert refusal(MINIMAL + text) == f"recipe.yaml, {message}"


@pytest.mark.parametrize("amount", ["1.5", "1.0", "-1", "true", "[]", '"5%"', '"none"', '"0,02"'])
def test_an_unclear_validation_amount_lists_the_forms_that_exist(amount):
    assert refusal(f"{MINIMAL}  validation: {amount}") == (
        f"recipe.yaml, line 6: data.validation is {amount}.\n"
        "Give a fraction below 1, a whole count, sources, or 0 for none."
    )


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("train:\n\tsteps: 1", "Indent with spaces"),
        ("  validation: *.jsonl", "Put quotes around"),
        ("seed:\xa01\nlog: {}", "no-break space on line 6"),
        ("train.steps: 5", 'indent "steps" under "train"'),
        ("lora: true", "a mapping with keys among: rank"),
        ("loop: &a [*a]", "not a readable recipe"),
    ],
)
def test_a_slip_in_the_yaml_gets_its_own_remedy(text, remedy):
    assert remedy in refusal(MINIMAL + text)


def test_a_misspelt_required_key_is_not_also_reported_as_missing():
    message = refusal(MINIMAL.replace("output", "ouput"))
    assert message == 'recipe.yaml, line 1: unknown key "ouput". Did you mean "output"?'


def test_an_absent_or_empty_recipe_is_refused():
    assert "holds no recipe" in refusal("")
    with pytest.raises(UserError, match=r"absent\.yaml: No such file"):
        load_recipe("absent.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows_reads_the_same(encoding):
    text = f"{MINIMAL}  system_prompt: Você é útil\n".replace("\n", "\r\n")
    assert load(text.encode(encoding)).data.system_prompt == "Você é útil"


def test_a_legacy_encoding_is_refused_with_its_line():
    assert "line 6: not UTF-8" in refusal(f"{MINIMAL}  system_prompt: Você".encode("cp1252"))


def test_a_json_recipe_equals_the_yaml_one_and_has_lines_too():
    text = json.dumps(yaml.safe_load(MINIMAL), indent="\t")
    assert load(text, "recipe.json") == load(MINIMAL)
    assert 'line 4: unknown key "model.bse"' in refusal(text.replace("base", "bse"), "recipe.json")
    assert "line 3: not valid JSON" in refusal(text.replace('"run",', '"run"'), "recipe.json")
    assert "already set" in refusal('{"seed": 1,\n"seed": 2}', "recipe.json")


def test_relative_paths_start_from_the_recipe(tmp_path):
    recipe = load(f"{MINIMAL}  validation: ../v/*.txt\n  template: t.jinja", "a [1]/recipe.yaml")
    assert recipe.output == str(tmp_path / "a [1]/run")
    assert recipe.data.train[0].path == str(tmp_path / "a [1]/chats.jsonl")
    assert recipe.data.validation[0].path == str(tmp_path / "v/*.txt")
    assert recipe.data.template == str(tmp_path / "a [1]/t.jinja")


def test_a_model_is_a_path_if_it_is_on_disk_and_otherwise_a_hub_id(tmp_path):
    assert load(MINIMAL).model.base == "org/name"
    Path("org/name").mkdir(parents=True)
    assert load(MINIMAL).model.base == str(tmp_path / "org/name")


def test_a_mapping_may_hold_paths_and_sections_and_is_left_unchanged(tmp_path):
    tree = {"output": Path("run"), "model": Model(base="org/name"), "data": {"train": "chats.jsonl"}}
    recipe = load_recipe(tree, ["model.tokenizer=org/other", "data.max_length=64"])
    assert (recipe.output, recipe.model.tokenizer) == (str(tmp_path / "run"), "org/other")
    assert tree["data"] == {"train": "chats.jsonl"}


@pytest.mark.parametrize("prompt", ["1e3", "no", "null", "Ты: помощник\n# да"])
def test_a_written_recipe_loads_back_equal(prompt):
    recipe = load(f"{MINIMAL}  system_prompt: {json.dumps(prompt)}\nlora: {{}}\ntrain: {{learning_rate: 1e-5}}")
    assert load(recipe_yaml(recipe), "elsewhere/recipe.yaml") == recipe == load_recipe(recipe)
    assert yaml.safe_load(recipe_yaml(recipe)) == recipe.model_dump(mode="json")
