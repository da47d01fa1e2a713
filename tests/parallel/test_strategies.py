"""Hardware changes speed, never the result: real processes on loopback, against one plain process."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

import glotta
from glotta.runs import Provenance
from tests.support import tiny
from tests.support.checkpoints import assert_is_the_model_of, checkpoint_of, once_it_is_open
from tests.support.processes import bytes_left_by_a_forward_pass, figure_of, observed, run_under_torchrun
from tests.support.strategies import HALVED, RECENT, Runs, assert_same_curve

MAIN = ["ddp", "fsdp", "zero1", "zero2", "zero3"]
SHARDED = ["fsdp", "zero3"]

SAME_CURVE = [
    *[("full", strategy, processes) for strategy in MAIN for processes in (1, 2, 3)],
    *[("lora", strategy, 3) for strategy in MAIN],
    *[
        (job, strategy, 2)
        for job in ("frozen", "masked", "dpo", "taught")
        for strategy in ("ddp", "fsdp", "zero2", "zero3")
    ],
    *[(job, strategy, 2) for job in ("padded", "new-rows", "best", "only-rows", "own-rate") for strategy in SHARDED],
    *[("muon", strategy, 3) for strategy in MAIN],
    *[("muon", strategy, 2) for strategy in ("fsdp", "zero2-offload", "zero3")],
    *[(f"dealt-{job}", s, 2) for job, s in (("full", "ddp"), ("masked", "fsdp"), ("dpo", "zero2"), ("mixture", "ddp"))],
    *[(f"{name}{lora}", s, 2) for name in RECENT for lora in ("", "-lora") for s in ("ddp", "fsdp", "zero3")],
    ("full", "zero2-offload", 2),
    ("own-rate", "ddp", 2),
    ("nf4", "ddp", 2),
    ("nf4", "fsdp", 2),
]
ROUNDED = [("int8", "fsdp", 2), *[(job, s, 2) for job in ("bf16", "fp16") for s in ("ddp", "fsdp", "zero2", "zero3")]]
ROUNDED += [(f"{job}-{precision}", "fsdp", 2) for job, precision in HALVED] + [("full-fp16", "ddp", 2)]
# FSDP2 goes first: stage 3 replaces `F.linear`, for the rest of the process, with one that keeps no cast.
OBSERVED = [("deep-gpt2", "fsdp"), ("deep-lora", "fsdp"), ("deep-gpt2", "zero3"), ("deep-mixtral", "zero3")]
# Saved on 2 processes under the first, and continued under the second.
HANDOVERS = [
    ("ddp", "fsdp", 3),
    ("ddp", "zero3", 1),
    ("fsdp", "ddp", 1),
    ("fsdp", "zero2", 3),
    ("zero1", "fsdp", 1),
    ("zero2", "zero3", 3),
    ("zero3", "ddp", 3),
    ("zero3", "zero1", 1),
]
HANDOVERS = [("full", *case) for case in HANDOVERS] + [("muon", "fsdp", "zero2", 3), ("muon", "zero3", "ddp", 1)]


# The cases that `make test` runs. The others are slow.
USUAL = {
    *[("full", strategy, 2) for strategy in ("ddp", "fsdp", "zero2", "zero3")],
    *[("masked", "ddp", 2), ("dpo", "fsdp", 2), ("muon", "zero3", 2), ("own-rate", "fsdp", 2), ("new-rows", "fsdp", 2)],
    *[
        ("taught", "fsdp", 2),
        ("best", "fsdp", 2),
        ("nf4", "fsdp", 2),
        ("dealt-full", "ddp", 2),
        ("bf16", "fsdp", 2),
        ("deep-lora", "fsdp"),
    ],
    *[("full", "fsdp", "ddp", 1), ("full", "ddp", "zero3", 1)],
}


def cases(names, values):
    marked = (pytest.param(*case, marks=() if case in USUAL else pytest.mark.slow) for case in values)
    return pytest.mark.parametrize(names, list(marked))


@pytest.fixture(scope="module")
def runs(tmp_path_factory, request):
    runs, is_all = Runs(tmp_path_factory.mktemp("strategies")), "not slow" not in request.config.option.markexpr

    def chosen(cases):
        return [case for case in cases if is_all or case in USUAL]

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOTTA_CACHE", str(runs.folder / "cache"))
        for processes in (2, 1, 3) if is_all else (2, 1):
            jobs = [observed(bytes_left_by_a_forward_pass, runs.job(*c)) for c in chosen(OBSERVED) if processes == 2]
            jobs += [runs.job(*case) for case in chosen(SAME_CURVE + ROUNDED) if case[2] == processes]
            jobs += [
                runs.job(job, second, count, "after", first, start=runs.path(job, first, 2))
                for job, first, second, count in chosen(HANDOVERS)
                if count == processes
            ]
            for strategy in MAIN if processes == 3 else []:
                jobs += [runs.job("dropout", strategy)]
                jobs += [runs.job("dropout", strategy, "resumed", start=runs.path("dropout", strategy))]
            assert "Not using the chunked" not in run_under_torchrun(processes, jobs, runs.folder)
    return runs


@cases(("job", "strategy", "processes"), SAME_CURVE)
def test_the_curve_and_the_model_are_those_of_one_plain_process(runs, job, strategy, processes):
    run, expected = runs.path(job, strategy, processes), runs.plain(job)
    assert_same_curve(run, expected)
    # Adam turns the rounding of a gradient near zero into a step of its own, so single weights may stray.
    ours, theirs = tiny.saved_weights(run), tiny.saved_weights(expected)
    assert ours.keys() == theirs.keys()
    apart = ((ours[name] - theirs[name]).where(ours[name] != theirs[name], 0) for name in ours)  # some are infinite
    assert torch.cat([each.flatten() for each in apart]).abs().mean() < 1e-5


@cases(("job", "strategy", "processes"), ROUNDED)
def test_rounded_arithmetic_stays_near_one_plain_process(runs, job, strategy, processes):
    assert_same_curve(runs.path(job, strategy, processes), runs.plain(job), tolerance=0.05)


@cases(("job", "strategy", "processes"), SAME_CURVE + ROUNDED)
def test_a_checkpoint_is_the_model_that_its_run_wrote_from_the_same_step(runs, job, strategy, processes):
    run = runs.path(job, strategy, processes)
    assert_is_the_model_of(checkpoint_of(run, Provenance.read(run / "model").step), run)


@cases(("job", "strategy", "processes"), [("full", strategy, 2) for strategy in MAIN])
def test_a_checkpoint_that_is_pruned_meanwhile_scores_as_its_weights_do(runs, job, strategy, processes, tmp_path):
    run = shutil.copytree(runs.path(job, strategy, processes), tmp_path / "run")
    with once_it_is_open(lambda: shutil.rmtree(run / "checkpoints")):
        ours, expected = glotta.evaluate([checkpoint_of(run, 6), run], runs.folder / "held.jsonl")
    assert (ours.loss, checkpoint_of(run, 6).exists()) == (expected.loss, False)


@cases(("job", "strategy"), OBSERVED)
def test_a_forward_pass_leaves_no_copy_of_the_weights_behind(runs, job, strategy):
    weights = load_file(runs.jobs[job]["model"]["base"] / "model.safetensors")
    assert figure_of(runs.path(job, strategy)) < sum(weight.bfloat16().nbytes for weight in weights.values())


@pytest.mark.slow
def test_gathering_in_half_precision_rounds_nothing_that_autocast_would_not(runs):
    assert_same_curve(runs.path("full-fp16", "fsdp", 2), runs.path("full-fp16", "ddp", 2), tolerance=1e-6)


@cases(("job", "first", "second", "processes"), HANDOVERS)
def test_a_run_continues_its_curve_on_other_devices_under_another_strategy(runs, job, first, second, processes):
    assert_same_curve(runs.path(job, second, processes, "after", first), runs.plain(job))


@pytest.mark.parametrize("strategy", MAIN)
@pytest.mark.slow
def test_on_the_same_devices_a_resume_is_exact_to_the_bit_with_dropout(runs, strategy):
    whole, resumed = runs.path("dropout", strategy), runs.path("dropout", strategy, "resumed")
    tiny.assert_same_weights(resumed, whole)
    assert tiny.curve(resumed) == tiny.curve(whole)
