"""`python -m benchmarks.gpu`, as far as it goes without a GPU."""

import json

import pytest

from benchmarks.gpu import catalog


def test_a_case_of_each_kind_passes_its_rehearsal_in_a_bare_checkout(bare_python, tmp_path):
    cases, output = ["gradients/lora-bf16", "inference/nf4", "resume/lora", "chat/glotta"], tmp_path / "results.jsonl"
    done = bare_python("-m", "benchmarks.gpu", "--rehearse", "--output", output, "--cases", *cases)
    assert done.returncode == 0, done.stdout + done.stderr
    results = map(json.loads, output.read_text().splitlines())
    assert {result["case"] for result in results if result["ok"] and "skipped" not in result} >= set(cases)


@pytest.mark.slow
def test_every_case_passes_its_rehearsal_in_a_bare_checkout(bare_python, tmp_path):
    (output := tmp_path / "results.jsonl").write_text('{"case": "of an earlier run", "ok": true}\n')
    done = bare_python("-m", "benchmarks.gpu", "--rehearse", "--output", output)
    results = {result["case"]: result for result in map(json.loads, output.read_text().splitlines())}
    assert [result for result in results.values() if not result["ok"]] == []
    assert done.returncode == 0, done.stderr
    assert results.keys() == {"of an earlier run", "machine", *(case.name for case in catalog.CASES)}
    skipped = {name for name, result in results.items() if "skipped" in result}
    assert skipped == {"chat/trainer-compiled-liger", "memory/never-trained"}
    assert "flash attention" in results["gradients/lora-bf16"]["path"]
    for job in ("chat", "pretraining", "qlora"):
        ours, *theirs = (results[f"{job}/{each}"] for each in ("glotta", "trainer-compiled", "trainer-eager"))
        best = max(result["tokens_per_second"] for result in theirs)
        assert results[f"{job}/verdict"]["speed_up"] == pytest.approx(ours["tokens_per_second"] / best, rel=1e-3)
        assert all(result["kernels"][0]["share"] > 0 for result in (ours, *theirs))
        assert f"| {job}/glotta" in done.stdout
    # The same weights and batches give the same losses, so the peer is given the same job.
    assert results["chat/trainer-compiled"]["losses"] == pytest.approx(results["chat/glotta"]["losses"], abs=0.01)


def test_without_a_gpu_there_is_one_message(bare_python, tmp_path):
    done = bare_python("-m", "benchmarks.gpu", "--output", tmp_path / "results.jsonl")
    assert (done.returncode, done.stdout, (tmp_path / "results.jsonl").read_text()) == (2, "", "")
    assert "finds no NVIDIA GPU" in done.stderr
    assert "--rehearse" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--cases", "chats", "--output", "out.jsonl"], 'no case "chats". Choose from: gradients, chat,'),
        (["--cases", "resume/full", "--output", "out.jsonl"], "Choose from: resume/lora, resume/muon."),
        (["--output", "absent/out.jsonl"], "absent/out.jsonl cannot be written: No such file"),
        (["--output", "src"], "src cannot be written: Is a directory"),
    ],
)
def test_bad_arguments_are_refused_before_torch_is_imported(bare_python, arguments, message):
    done = bare_python("-X", "importtime", "-m", "benchmarks.gpu", *arguments)
    assert done.returncode == 2
    assert message in done.stderr
    assert "torch" not in done.stderr


@pytest.mark.slow
def test_the_gpu_tests_are_collected_without_the_peers(bare_python):
    done = bare_python("-m", "pytest", "-m", "gpu", "--collect-only", "--quiet", with_src=True)
    assert done.returncode == 0, done.stdout
    assert "tests/training/test_gpu.py::" in done.stdout
