import os
import signal
import time

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks import machine
from benchmarks.gpu import catalog, shapes, summary
from benchmarks.gpu.bench import GB, Bench, Skipped
from benchmarks.gpu.catalog import Case
from benchmarks.gpu.runner import Pool


def behave(bench, manner):
    print("the last words", flush=True)
    if manner == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if manner == "skip":
        raise Skipped("no such card")
    started = time.monotonic()
    time.sleep(600 if manner == "hang" else 0.2)
    figures = {"span": f"{started} {time.monotonic()}", "gradient_error": float("nan")}
    return figures | {"faults": ["it is wrong"] if manner == "fail" else []}


def results_of(folder, cases, **limits):
    pool = Pool(Bench("machine", folder, rehearse=False), "fork", **limits)
    return {result["case"]: result for result in pool.run(cases)}


def case(name, manner="pass", **more):
    return Case(name, f"{__name__}:behave", (manner,), **more)


@pytest.fixture(autouse=True)
def _real_streams(capfd):
    with capfd.disabled():
        yield


def test_a_crash_or_a_hang_loses_only_its_own_case(tmp_path):
    results = results_of(tmp_path, [case(name, name) for name in ("crash", "hang", "fail", "skip", "pass")], seconds=4)
    assert [name for name, result in results.items() if result["ok"]] == ["skip", "pass"]
    assert results["crash"]["error"] == "the last words\nExit status -9."
    assert "in behave" in results["hang"]["error"]
    assert results["hang"]["error"].endswith("Stopped after 4 s.")
    assert "1 ok, 3 failed, 1 skipped" in summary.closing(list(results.values()), 5)
    assert summary.line(results["fail"]).endswith("it is wrong")


def test_nothing_runs_beside_a_timed_case_or_one_that_it_reads_or_one_that_fills_the_card(tmp_path):
    cases = [case("a"), case("timed", is_timed=True), case("b"), case("reader", after=("b",))]
    cases += [case("large", memory_bytes=9 * GB), case("c"), case("d")]
    results = results_of(tmp_path, cases, memory_bytes=10 * GB)
    moments = [float(moment) for each in cases[:-1] for moment in results[each.name]["span"].split()]
    assert moments == sorted(moments)


def test_a_chosen_case_brings_those_that_it_reads():
    assert [case.name for case in catalog.select(["qlora/glotta"])] == ["qlora/inputs", "qlora/glotta"]
    assert catalog.select(["chat/verdict"]) == catalog.select(["chat"])
    assert catalog.select(catalog.GROUPS) == catalog.CASES


@pytest.mark.parametrize(
    ("shape", "parameters"),
    [(shapes.LLAMA_3_8B, 8_030_261_248), (shapes.LLAMA_2_7B, 6_738_415_616), (shapes.TINYLLAMA_1B, 1_100_048_384)],
)
def test_the_shapes_have_the_parameters_of_the_real_models_and_can_be_cut(shape, parameters):
    def count(shape):
        with torch.device("meta"):
            return AutoModelForCausalLM.from_config(AutoConfig.for_model(**shape)).num_parameters()

    assert count(shape) == count(shapes.cut_to(shape, 2 * parameters)) == parameters
    assert 0.45 * parameters < count(shapes.cut_to(shape, parameters / 2)) <= parameters / 2


@pytest.mark.parametrize(
    ("card", "peak"),
    [
        ("NVIDIA H100 80GB HBM3", 989e12),
        ("NVIDIA H100 PCIe", 756e12),
        ("NVIDIA A100-SXM4-80GB", 312e12),
        ("NVIDIA A100-SXM4-40GB MIG 3g.20gb", None),
        ("NVIDIA L40", None),
        ("NVIDIA RTX A1000", None),
    ],
)
def test_a_card_is_not_taken_for_one_with_a_like_name(card, peak):
    assert machine.stated_peak(card) == peak
