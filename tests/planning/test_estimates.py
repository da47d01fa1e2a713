import multiprocessing
import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

import glotta
from benchmarks import scaling
from benchmarks.estimates import compare
from benchmarks.gpu.shapes import LLAMA_2_7B
from glotta.fastpath.scorer import ComputePath
from glotta.hardware.world import World
from glotta.planning.estimates.duration import run_operations
from glotta.planning.estimates.workload import sample_workload
from glotta.planning.plan import make_plan
from glotta.training.setup import set_up
from tests.support import tiny
from tests.support.jobs import first_step_loss


@pytest.mark.skipif(sys.platform != "linux", reason="the allocator's slack is glibc's")
@pytest.mark.slow
def test_estimated_memory_is_within_a_quarter_of_a_real_runs_peak(tmp_path):
    shape = {"hidden_size": 512, "intermediate_size": 1408, "num_hidden_layers": 10, "initializer_range": 0.02}
    text = tiny.write_jsonl(tmp_path / "text.jsonl", tiny.documents(50))
    recipe = {
        "model": {"base": str(tiny.save_model(tmp_path / "base", **shape))},
        "data": {"train": str(text), "validation": 0, "max_length": 128},
        "train": {"steps": 2, "batch_size": 2, "precision": "fp32"},
        "log": {"to": []},
    }
    found = compare(recipe, tmp_path)
    assert abs(found.memory_error) < 0.25, found


@pytest.mark.parametrize("sections", [{}, {"lora": {"rank": 4}}], ids=["all weights", "lora"])
def test_counted_operations_are_those_that_pytorch_counts_in_a_step(recipe_for, sections):
    recipe = glotta.load_recipe(recipe_for(tiny.chats(12, longest=3), train={"steps": 1}, **sections))
    job, inputs = plan = make_plan(recipe, world := World(torch.device("cpu")))
    costs = replace(job.footprint.costs, has_plain_attention=True)  # as on the path below, which shares no prefix
    workload, stepper = sample_workload(inputs, costs, 1, job.micro_batch_tokens, 1), set_up(plan, world)
    stepper.scorer.take(ComputePath("alone", "eager", "chunked"))
    with FlopCounterMode(display=False) as counter:
        first_step_loss(stepper, plan.inputs.order.batch_at(1))
    counted = run_operations(workload, job.calendar, costs, job.strategy, inputs.objective)
    assert counted == pytest.approx(counter.get_total_flops(), rel=0.1)


def test_check_warns_only_of_a_job_that_cannot_fit(recipe_for, base_model, cli, monkeypatch):
    monkeypatch.setattr(World, "memory", 24 * 10**9)
    large = {"base": None, "architecture": "llama", "size": "3b", "tokenizer": str(base_model())}
    assert "will not fit" in cli("check", recipe_for(model=large))[1]
    status, output, _ = cli("check", recipe_for())
    assert (status, "will not fit" in output) == (0, False)
    assert "Peak memory: about" in output
    assert "Training time: roughly" in output


def test_a_smaller_device_gets_smaller_micro_batches_and_then_checkpointing(recipe_for, base_model, monkeypatch):
    model = {"base": None, "architecture": "llama", "size": "125m", "tokenizer": str(base_model())}
    path = recipe_for(tiny.documents(20), model=model)

    def chosen(gigabytes, optimizer="adamw"):
        recipe = glotta.load_recipe(path, [f"train.optimizer={optimizer}"])
        monkeypatch.setattr(World, "memory", gigabytes * 10**9)
        train = make_plan(recipe, World(torch.device("cpu"))).job.recipe.train
        return train.micro_batch_tokens, train.activation_checkpointing

    assert chosen(24) == (1024, False)
    assert chosen(3.7) in [(256, False), (512, False)]
    assert chosen(3.7, "muon") > chosen(3.7)  # it keeps one moment, not two
    assert chosen(2.8)[1]


def test_a_cpu_takes_micro_batches_twice_as_large_in_half_precision(recipe_for, base_model, monkeypatch):
    monkeypatch.setattr(World, "memory", 24 * 10**9)
    model = {"base": None, "architecture": "llama", "size": "125m", "tokenizer": str(base_model())}
    recipe = glotta.load_recipe(recipe_for(tiny.documents(20), model=model), ["train.precision=bf16"])
    assert make_plan(recipe, World(torch.device("cpu"))).job.micro_batch_tokens == 2048


def test_a_job_that_cannot_fit_is_refused_before_it_starts(recipe_for, base_model, cli, monkeypatch, tmp_path):
    monkeypatch.setattr(World, "memory", 24 * 10**9)
    large = {"base": None, "architecture": "llama", "size": "6b", "tokenizer": str(base_model())}
    monkeypatch.setattr("glotta.training.run.set_up", None)
    status, _, error = cli("train", recipe_for(model=large))
    assert status == 2
    assert "even for one example at a time" in error
    assert "more devices, with train.strategy=fsdp" in error
    assert not (tmp_path / "run" / "recipe.yaml").exists()


def test_a_base_that_is_stored_quantized_is_not_refused_for_its_unquantized_size(recipe_for, tmp_path, monkeypatch):
    plain = tiny.save_model(tmp_path / "plain", hidden_size=512, intermediate_size=2048, initializer_range=0.02)
    settings = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    stored = shutil.copytree(plain, tmp_path / "stored")
    AutoModelForCausalLM.from_pretrained(plain, quantization_config=settings).save_pretrained(stored)
    monkeypatch.setattr(World, "memory", (plain / "model.safetensors").stat().st_size // 2)
    monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(total=0))
    with pytest.raises(glotta.UserError, match="even for one example"):
        glotta.train(recipe_for(base=plain, lora={}))
    assert len(tiny.curve(glotta.train(recipe_for(base=stored, lora={})))) == 3


@pytest.mark.parametrize("lora", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["all weights", "lora"])
def test_under_fsdp_memory_falls_with_the_devices_as_estimated(lora):
    """In a process of its own, for the fake process group."""
    jobs = [(scaling.Job(devices, devices, lora), LLAMA_2_7B | {"num_hidden_layers": 4}) for devices in (2, 16)]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        few, many = pool.starmap(scaling.measure, jobs)
    assert few.between_steps == pytest.approx(8 * many.between_steps, rel=0.01)
    assert few.peak - many.peak >= 0.99 * (few.between_steps - many.between_steps)
    assert [few.estimate, many.estimate] == pytest.approx([few.peak, many.peak], rel=0.1)
