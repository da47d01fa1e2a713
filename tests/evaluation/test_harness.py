"""Against the real lm-eval, on a local task."""

import json

import pytest
import yaml

import glotta
from tests.support import tiny
from tests.support.local_tasks import samples_of, write_choice_task, write_task

lm_eval = pytest.importorskip("lm_eval")


@pytest.fixture
def task_folder(tmp_path):
    data = tiny.write_jsonl(tmp_path / "tasks" / "text.jsonl", tiny.documents(6))
    task = {
        "task": "local_text",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}, "cache_dir": str(tmp_path / "datasets")},
        "test_split": "test",
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "{{text}}",
        "metric_list": [{"metric": "bits_per_byte"}],
    }
    (data.parent / "local_text.yaml").write_text(yaml.safe_dump(task))
    return data.parent


@pytest.mark.parametrize(("bos", "context"), [(None, 512), ("<s>", 24)], ids=["whole", "beyond-the-context"])
def test_bits_per_byte_agree_with_lm_eval_on_its_own(tmp_path, task_folder, bos, context):
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    folder = tiny.save_model(tmp_path / "model", tokens=tiny.tokenizer(bos=bos), max_position_embeddings=context)
    tasks = TaskManager(include_path=task_folder, include_defaults=False).load(["local_text"])
    theirs = lm_eval.evaluate(HFLM(str(folder), device="cpu", add_bos_token=False), tasks)["results"]["local_text"]
    ours = glotta.evaluate(folder, task_folder / "text.jsonl")
    assert ours.bits_per_byte == pytest.approx(theirs["bits_per_byte,none"], rel=1e-5)


def test_the_harness_scores_a_runs_adapter_and_prints_only_json(recipe_for, base_model, task_folder, cli):
    run, data = glotta.train(recipe_for(lora={}, train={"learning_rate": 3e-2})), task_folder / "text.jsonl"
    options = ("--harness", "local_text", "--include-path", task_folder, "--limit", 3, "--json")
    status, output, _ = cli("eval", run.folder, "--data", data, *options)
    found = json.loads(output)
    assert (status, found["examples"]) == (0, 3)
    assert found["harness"]["local_text"]["bits_per_byte"] == pytest.approx(found["bits_per_byte"], rel=1e-5)
    assert found["bits_per_byte"] != pytest.approx(glotta.evaluate(base_model(), data, limit=3).bits_per_byte, rel=1e-3)


def test_a_task_without_its_data_gives_status_2(base_model, task_folder, cli):
    (task_folder / "text.jsonl").unlink()
    status, _, error = cli("eval", base_model(), "--harness", "local_text", "--include-path", task_folder)
    assert status == 2
    assert 'cannot load the task "local_text"' in error


def test_its_scores_have_the_intervals_and_differences_of_our_own_tasks(base_model, tmp_path):
    data = tiny.write_jsonl(tmp_path / "data.jsonl", tiny.questions(12))
    options = {"task": "choice", "harness": "own", "include_path": write_choice_task(tmp_path / "tasks", "own", data)}
    _, second = glotta.evaluate([base_model(), base_model("gpt2")], data, **options)
    for found in (second.intervals, second.differences, second.chance):
        assert found["own/acc"] == pytest.approx(found["accuracy"])


def test_the_chat_template_is_used_if_asked_for_and_a_model_without_one_is_refused(base_model, tmp_path):
    data = tiny.write_jsonl(tmp_path / "data.jsonl", tiny.questions(30))
    options = {"harness": "own", "include_path": write_choice_task(tmp_path / "tasks", "own", data)}
    theirs = samples_of(base_model(), tmp_path / "tasks", "own", apply_chat_template=True)
    plain, chatting = (
        glotta.evaluate(base_model(), chat_template=each, **options).harness["own"] for each in (False, True)
    )
    assert plain != chatting
    assert [chatting[key] for key in ("acc", "acc_bytes")] == [
        sum(each[key] for each in theirs) / 30 for key in ("acc", "acc_bytes")
    ]
    with pytest.raises(glotta.UserError, match="not tuned to chat"):
        glotta.evaluate(tiny.save_model(tmp_path / "base", tokens=tiny.tokenizer(None)), chat_template=True, **options)


@pytest.mark.slow
def test_a_language_alone_runs_its_suites_task_files(base_model, tmp_path, cli):
    pairs = [{"sen": each["good"], "wrong_sen": each["bad"]} for each in tiny.minimal_pairs(8)]
    data = tiny.write_jsonl(tmp_path / "data.jsonl", pairs)
    folder = write_task(tmp_path / "tasks", "multiblimp_abk", data, like="multiblimp/multiblimp_abk.yaml")
    _, output, said = cli("eval", base_model(), "--harness", "--language", "ab", "--include-path", folder, "--json")
    assert (
        json.loads(output)["harness"]["multiblimp_abk"]["acc"]
        == glotta.evaluate(base_model(), data, task="pairs").accuracy
    )
    assert "It is not in belebele, global_piqa, xcopa, include, global_mmlu." in said
