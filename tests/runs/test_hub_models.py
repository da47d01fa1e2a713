"""Hub models, with a hub that works and with one that does not. Requests are counted, since each could be a wait."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
from huggingface_hub import constants
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer

import glotta
from glotta.model.loading import load_model
from glotta.model.stored import StoredModel, Trust
from glotta.records.hub import HubFile
from glotta.runs import hub as hub_access
from glotta.runs.models import locate_model
from tests.support import tiny
from tests.support.local_hub import as_the_hub

LORA = {"lora": {"rank": 2}, "train": {"steps": 1}}


@pytest.fixture
def hub(tmp_path, monkeypatch, base_model):
    """Serves me/tiny."""
    with as_the_hub(tmp_path / "hf", monkeypatch) as server:
        server.publish("me/tiny", base_model())
        yield server


@pytest.fixture
def fail(hub, monkeypatch):
    def begin(fault, paths="/"):
        hub.fault, hub.faulty_paths, hub.requests = fault, paths, []
        if fault == "stall":
            monkeypatch.setattr(hub_access, "_SECONDS_WITH_A_COPY", 0.5)
            monkeypatch.setattr(hub_access, "_SECONDS_WITHOUT_A_COPY", 0.5)

    return begin


def said_by(model, **options):
    return glotta.generate(model, "the cat", max_new_tokens=6, **options)


@pytest.mark.parametrize("fault", ["stall", "hang up", 429, 503, 404])
def test_a_cached_model_asks_a_failing_hub_once_and_says_so_once(hub, fail, base_model, capsys, fault):
    assert said_by("me/tiny") == said_by(base_model())
    assert "cached" not in capsys.readouterr().err
    fail(fault)
    assert said_by("me/tiny") == said_by(base_model())
    assert len(hub.requests) == 1
    assert capsys.readouterr().err.count(f"so the cached revision {hub.newest['me/tiny'][:8]} is used") == 1


def test_offline_mode_asks_nothing(hub, fail, monkeypatch, capsys):
    expected = said_by("me/tiny")
    fail(None)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert (said_by("me/tiny"), hub.requests) == (expected, [])
    assert "(HF_HUB_OFFLINE is set), so the cached revision" in capsys.readouterr().err


def test_every_command_works_from_what_transformers_cached_and_names_the_base_by_its_id(
    hub, fail, recipe_for, base_model, tmp_path, cli
):
    AutoModelForCausalLM.from_pretrained("me/tiny")
    AutoTokenizer.from_pretrained("me/tiny")
    recipe, run, data = recipe_for(base="me/tiny", **LORA), tmp_path / "run", tmp_path / "data.jsonl"
    (text := tmp_path / "text.txt").write_text(tiny.foreign_text(), encoding="utf-8")
    for command in (
        ["check", recipe],
        ["train", recipe],
        ["eval", run, "me/tiny", "--data", data],
        ["export", run, "--format", "hf", "--output", tmp_path / "merged"],
        ["tokenizer", "stats", "me/tiny", text],
        ["tokenizer", "extend", "me/tiny", text, "--new-tokens", 5, "--output", tmp_path / "wider", "--no-calibrate"],
    ):
        fail(429)
        status, _, said = cli(*command)
        assert (status, len(hub.requests), said.count("the cached revision")) == (0, 1, 1), said
    assert json.loads((run / "model/adapter_config.json").read_text())["base_model_name_or_path"] == "me/tiny"
    assert not [file for file in run.rglob("*.json") if constants.HF_HUB_CACHE in file.read_text()]
    fingerprints = {locate_model(name).fingerprint(allow_pickle=False) for name in ("me/tiny", base_model())}
    assert len(fingerprints) == 1


def test_a_command_takes_the_newest_revision_and_keeps_to_it(hub, base_model):
    with hub_access.remembering_answers():
        locate_model("me/tiny")
        hub.publish("me/tiny", base_model("qwen2"))
        assert said_by("me/tiny") == said_by(base_model())
    assert said_by("me/tiny") == said_by(base_model("qwen2")) != said_by(base_model())


def test_the_old_revision_serves_until_the_new_one_has_its_weights(hub, fail, base_model, recipe_for):
    said_by("me/tiny")
    hub.publish("me/tiny", base_model("qwen2"))
    glotta.check(recipe_for(base="me/tiny"))
    for fault, paths in [(503, "/"), ("stall", "/resolve/")]:
        fail(fault, paths)
        assert said_by("me/tiny") == said_by(base_model())


@pytest.mark.parametrize("fault", ["stall", 429, 403])
def test_a_new_revision_whose_weights_are_not_served_is_passed_over(hub, fail, base_model, fault):
    said_by("me/tiny")
    hub.publish("me/tiny", base_model("qwen2"))
    fail(fault, "model.safetensors")
    assert said_by("me/tiny") == said_by(base_model())


def test_trusting_code_does_not_wait_for_a_hub_that_lists_files_and_serves_none(hub, fail, base_model):
    said_by("me/tiny")
    fail(429, "/resolve/")
    assert said_by("me/tiny", trust_remote_code=True) == said_by(base_model())
    assert sum("/resolve/" in path for path in hub.requests) == 1


def test_a_data_file_is_still_asked_for_after_a_lookup_failed_unless_it_is_cached(hub, fail, tmp_path):
    (folder := tmp_path / "set").mkdir()
    (folder / "train.txt").write_text("the cat")
    file = HubFile("me/set", hub.publish("me/set", folder), "train.txt")
    locate_model("me/tiny")
    for is_cached in (False, True):
        with hub_access.remembering_answers():
            fail(429)
            locate_model("me/tiny")
            fail(None)
            assert (file.download().read_text(), not hub.requests) == ("the cat", is_cached)


@pytest.mark.parametrize("fault", ["stall", 429])
def test_what_is_not_cached_is_refused_by_name_and_comes_when_the_hub_is_back(hub, fail, base_model, tmp_path, fault):
    AutoModelForCausalLM.from_pretrained(base_model()).save_pretrained(folder := tmp_path / "x", max_shard_size="50KB")
    tiny.tokenizer().save_pretrained(folder)
    hub.publish("me/shards", folder)
    min(locate_model("me/shards").weights(allow_pickle=False)).unlink()
    fail(fault)
    with pytest.raises(glotta.UserError, match="me/tiny is not a folder here, and the Hugging Face hub did not"):
        said_by("me/tiny")
    with pytest.raises(glotta.UserError, match="The weights of me/shards are not in the cache"):
        said_by("me/shards")
    hub.fault = None
    assert said_by("me/shards") == said_by(base_model())


@pytest.mark.parametrize("is_local", [False, True])
def test_a_model_whose_code_is_on_the_hub_works_without_it_too(hub, fail, base_model, recipe_for, tmp_path, is_local):
    folder = shutil.copytree(base_model(), tmp_path / "own")
    (folder / "own.py").write_text(
        "from transformers import LlamaConfig, LlamaForCausalLM\n"
        f"class Config(LlamaConfig):\n    model_type = 'own{is_local}'\n"
        "class Model(LlamaForCausalLM):\n    config_class = Config\n"
    )
    home = "me/code--own" if is_local else "own"
    classes = {"AutoConfig": f"{home}.Config", "AutoModelForCausalLM": f"{home}.Model"}
    edit_config(folder, model_type=f"own{is_local}", auto_map=classes)
    hub.publish("me/code" if is_local else "me/own", folder)
    name = str(folder) if is_local else "me/own"
    assert said_by(name, trust_remote_code=True) == said_by(base_model())
    fail(429)
    run = glotta.train(recipe_for(base=name, model={"trust_remote_code": True}, **LORA))
    assert (run.steps, len(hub.requests)) == (1, 1)


def test_an_adapter_on_the_hub_opens_without_it(hub, fail, recipe_for):
    run = glotta.train(recipe_for(base="me/tiny", **LORA))
    hub.publish("me/adapter", run.model)
    expected = said_by(run)
    assert said_by("me/adapter") == expected
    fail(429)
    assert (said_by("me/adapter"), len(hub.requests)) == (expected, 1)


def other_weights(tmp_path):
    return tiny.save_model(tmp_path / "other", initializer_range=0.3)


def test_an_adapter_keeps_to_the_revision_that_it_was_trained_on_wherever_it_is_copied(hub, recipe_for, tmp_path):
    first, run = hub.newest["me/tiny"], glotta.train(recipe_for(base="me/tiny", **LORA))
    expected, copy = said_by(run), shutil.copytree(run.model, tmp_path / "copy")
    assert glotta.load_recipe(run.folder / "recipe.yaml").model.revision == first
    hub.publish("me/tiny", other := other_weights(tmp_path))
    hub.publish("me/adapter", copy)
    shutil.rmtree(constants.HF_HUB_CACHE)
    assert said_by("me/tiny") == said_by(other) != expected
    assert said_by(copy) == said_by("me/adapter") == expected
    in_peft = AutoPeftModelForCausalLM.from_pretrained(copy)
    assert in_peft.lm_head.weight.std().item() == pytest.approx(0.2, abs=0.02)
    hub.fault = 503  # the old revision has not become the cached one
    assert (said_by("me/tiny"), said_by(copy)) == (said_by(other), expected)


@pytest.mark.parametrize("revision", [None, "main"])
def test_a_resume_keeps_to_the_revision_that_the_run_began_on(hub, recipe_for, tmp_path, revision):
    train = {"steps": 2, "schedule": "constant"}
    recipe = recipe_for(base="me/tiny", model={"revision": revision}, train=train)
    whole = glotta.train(recipe, [f"output={tmp_path / 'whole'}"])
    glotta.train(recipe, ["train.steps=1"])
    newer = hub.publish("me/tiny", other_weights(tmp_path))
    tiny.assert_same_weights(glotta.train(recipe), whole)
    with pytest.raises(glotta.UserError, match=r"model\.base: the contents differ"):
        glotta.train(recipe, [f"model.revision={newer}"])


def test_an_adaptation_keeps_to_its_revision_and_records_it(hub, tmp_path):
    (text := tmp_path / "text.txt").write_text(tiny.foreign_text(), encoding="utf-8")
    first, options = hub.newest["me/tiny"], {"text": text, "tokens": 1000, "new_tokens": 0, "output": tmp_path / "out"}
    glotta.adapt("me/tiny", **options)
    hub.publish("me/tiny", other_weights(tmp_path))
    result = glotta.adapt("me/tiny", **options)
    assert json.loads((result.model / "provenance.json").read_text())["base_revision"] == first


def test_model_revision_chooses_the_weights_and_the_tokenizer(hub, recipe_for, base_model, tmp_path, capsys):
    first = hub.newest["me/tiny"]
    hub.publish("me/tiny", tiny.save_model(tmp_path / "other", tokens=tiny.sentencepiece()))
    run = glotta.train(recipe_for(base="me/tiny", model={"revision": first}, **LORA))
    assert run.loss == glotta.train(recipe_for(output="local", **LORA)).loss
    with pytest.raises(glotta.UserError, match="did not provide revision v9 of me/tiny"):
        glotta.check(recipe_for(base="me/tiny", model={"revision": "v9"}))
    assert glotta.train(run.folder / "recipe.yaml", [f"model.base={base_model()}", "train.steps=2"]).steps == 2
    assert "model.revision is not used" in capsys.readouterr().err


def test_when_the_hub_has_lost_a_revision_only_equal_files_stand_in(hub, recipe_for, base_model, tmp_path):
    first, run = hub.newest["me/tiny"], glotta.train(recipe := recipe_for(base="me/tiny", **LORA))
    expected, resumed = said_by(run), shutil.copytree(run.folder, tmp_path / "resumed")
    shutil.rmtree(constants.HF_HUB_CACHE)
    hub.fault, hub.faulty_paths = 404, first
    hub.publish("me/tiny", base_model())
    assert said_by(run) == expected
    assert glotta.train(recipe, [f"output={resumed}", "train.steps=2"]).steps == 2
    hub.publish("me/tiny", other_weights(tmp_path))
    with pytest.raises(glotta.UserError, match="me/tiny has changed since"):
        said_by(run)


def test_an_adapter_from_elsewhere_that_names_no_real_revision_gets_the_newest(hub, recipe_for, tmp_path, capsys):
    copy = shutil.copytree((run := glotta.train(recipe_for(base="me/tiny", **LORA))).model, tmp_path / "copy")
    (copy / "provenance.json").unlink()
    config = copy / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"revision": "unsloth"}))
    assert said_by(copy) == said_by(run)
    assert "did not provide revision unsloth" in capsys.readouterr().err


def test_no_kernel_is_taken_from_the_hub_whatever_the_config_asks(hub, base_model, tmp_path, capsys):
    folder = shutil.copytree(base_model("mixtral"), tmp_path / "model")
    edit_config(folder, attn_implementation="flash_attention_2", experts_implementation="sonicmoe")
    options = {"vocabulary": 1, "dtype": torch.float32, "device": torch.device("cpu")}
    assert not load_model(StoredModel(folder, Trust()), **options).train().eval().use_kernels
    assert said_by(folder) == said_by(base_model("mixtral"))
    assert hub.requests == []
    assert "asks for the kernel flash_attention_2" in capsys.readouterr().err


def test_a_data_set_does_not_wait_for_a_hub_that_stalls(hub, fail):
    fail("stall")
    with pytest.raises(glotta.UserError, match="me/absent: the hub does not answer"):
        glotta.evaluate("me/tiny", "hf://datasets/me/absent")
    assert len(hub.requests) == 1


AS_ON_A_CPU_WITH_BF16 = """
import ctypes, sys

find = ctypes.CDLL.__getitem__
class Yes:
    def __call__(self):
        asked.append(True)
        return True
asked = []
ctypes.CDLL.__getitem__ = lambda library, name: Yes() if name == "has_avx512bf16_cpu" else find(library, name)

import glotta
glotta.generate(glotta.train(sys.argv[1]), "the cat", max_new_tokens=1, quantize="nf4")
assert asked
"""


def test_adapters_and_quantizing_ask_the_hub_nothing_on_a_cpu_with_bf16(hub, recipe_for):
    hub.fault = 404
    command = [sys.executable, "-c", AS_ON_A_CPU_WITH_BF16, recipe_for(**LORA)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, hub.requests) == (0, []), result.stderr
    assert "kernels" not in result.stderr


def edit_config(folder, **fields):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | fields))
