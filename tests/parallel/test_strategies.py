"""Hardware changes speed, never the result: real processes on loopback, against one plain process."""

import pytest
import torch
from safetensors.torch import load_file

import glotta
from tests import tiny
from tests.objectives.test_dpo import pairs
from tests.parallel.jobs import bytes_left_by_a_forward_pass, figure_of, observed, run_under_torchrun

STRATEGIES = {
    "ddp": {"strategy": "ddp"},
    "fsdp": {"strategy": "fsdp"},
    "zero1": {"deepspeed": {"stage": 1}},
    "zero2": {"deepspeed": {"stage": 2}},
    "zero3": {"deepspeed": {"stage": 3}},
    "zero2-offload": {"deepspeed": {"stage": 2, "offload": True}},
}
MAIN = ["ddp", "fsdp", "zero1", "zero2", "zero3"]
SHARDED = ["fsdp", "zero3"]

SAME_CURVE = [
    *[("full", strategy, processes) for strategy in MAIN for processes in (1, 2, 3)],
    *[("lora", strategy, 3) for strategy in MAIN],
    *[(job, strategy, 2) for job in ("frozen", "masked", "dpo") for strategy in ("ddp", "fsdp", "zero2", "zero3")],
    *[(job, strategy, 2) for job in ("padded", "new-rows", "best", "only-rows", "own-rate") for strategy in SHARDED],
    *[("muon", strategy, 3) for strategy in MAIN],
    *[("muon", strategy, 2) for strategy in ("fsdp", "zero2-offload", "zero3")],
    *[(f"dealt-{job}", s, 2) for job, s in (("full", "ddp"), ("masked", "fsdp"), ("dpo", "zero2"), ("mixture", "ddp"))],
    ("full", "zero2-offload", 2),
    ("own-rate", "ddp", 2),
    ("nf4", "ddp", 2),
    ("nf4", "fsdp", 2),
]
ROUNDED = [("int8", "fsdp", 2), *[(job, s, 2) for job in ("bf16", "fp16") for s in ("ddp", "fsdp", "zero2", "zero3")]]
HALVED = [("full", "fp16"), ("masked", "bf16"), ("nf4", "bf16"), ("own-rate", "bf16")]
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


class Runs:
    def __init__(self, folder):
        self.folder = folder
        # 10 examples in batches of 3 end in a batch of 1, and validation has 2: fewer than there are processes.
        chats = {
            "train": tiny.write_jsonl(folder / "chats.jsonl", tiny.chats(10, longest=90)),
            "validation": tiny.write_jsonl(folder / "held.jsonl", tiny.chats(2, seed=1)),
        }
        text = {"train": tiny.write_jsonl(folder / "text.jsonl", tiny.documents(12)), "max_length": 48, "validation": 2}
        glotta.train_tokenizer(text["train"], vocab_size=200, kind="wordpiece", output=folder / "wordpiece")
        llama, tied = tiny.save_model(folder / "llama", hidden_size=64), tiny.save_model(folder / "tied", "qwen2")
        bare = tiny.save_model(folder / "bare", "qwen2", tiny.tokenizer(None, specials=()))
        foreign = text | {"train": tiny.write_jsonl(folder / "foreign.jsonl", [{"text": tiny.foreign_text(150)}])}
        extended = glotta.extend_tokenizer(tied, foreign["train"], new_tokens=21, output=folder / "extended")
        shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 50}
        calm = shape | {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
        lora = {"model": {"base": llama}, "lora": {"rank": 2}, "data": chats}
        self.jobs = {
            "full": {"model": {"base": llama}, "data": chats},
            "lora": lora,
            "muon": {"model": {"base": tied}, "data": chats, "train": {"optimizer": "muon"}},
            "only-rows": {"model": {"base": extended, "train_only": "new_tokens"}, "data": foreign},
            "own-rate": {"model": {"base": extended}, "data": foreign, "train": {"new_token_learning_rate": 0.05}},
            "dropout": lora | {"lora": {"rank": 4, "dropout": 0.3}},
            "frozen": {
                "model": {
                    "architecture": "qwen2",
                    "size": "3m",
                    "config": shape,
                    "tokenizer": tied,
                    "freeze": "layers.0",
                },
                "data": text,
                "train": {"optimizer": "radam", "activation_checkpointing": True},
            },
            "masked": {
                "model": {"architecture": "bert", "config": calm, "tokenizer": folder / "wordpiece"},
                "data": text,
                "train": {"objective": "masked"},
            },
            "dpo": {
                "model": {"base": tied},
                "data": {"train": tiny.write_jsonl(folder / "pairs.jsonl", pairs(11)), "validation": 1},
                "train": {"objective": "dpo"},
            },
            "padded": {"model": {"base": tiny.save_model(folder / "bloom", "bloom")}, "data": chats},
            "new-rows": lora | {"model": {"base": bare}},
            "best": lora | {"train": {"learning_rate": 0.05, "eval_every": 1}, "checkpoint": {"keep_best": True}},
            **{kind: lora | {"model": {"base": llama, "quantize": kind}} for kind in ("nf4", "int8")},
            **{precision: lora | {"train": {"precision": precision}} for precision in ("bf16", "fp16")},
        }
        mixture = [{"path": source["train"], "weight": 1} for source in (text, foreign)]
        self.jobs["mixture"] = {"model": {"base": llama}, "data": text | {"train": mixture}}
        for job in ("full", "masked", "dpo", "mixture"):  # in batches so large that each process reads only its own
            self.jobs[f"dealt-{job}"] = self.jobs[job] | {"train": self.jobs[job].get("train", {}) | {"batch_size": 9}}
        for job, precision in HALVED:
            train = self.jobs[job].get("train", {}) | {"precision": precision}
            self.jobs[f"{job}-{precision}"] = self.jobs[job] | {"train": train}
        # Their matrices have over 100,000 weights, since stage 3 leaves smaller ones whole.
        deep = {"gpt2": {"n_embd": 192, "n_layer": 10}, "mixtral": {"num_hidden_layers": 10, "intermediate_size": 800}}
        for name, fields in deep.items():
            base = tiny.save_model(folder / name, name, initializer_range=0.02, **fields)
            data = text | {"max_length": 8}
            self.jobs[f"deep-{name}"] = {"model": {"base": base}, "data": data, "train": {"precision": "bf16"}}
        self.jobs["deep-lora"] = self.jobs["deep-mixtral"] | {"lora": {"rank": 1}}

    def path(self, *name):
        return self.folder / "-".join(map(str, name))

    def job(self, job, strategy, *more, start=None):
        recipe = self.jobs[job] | {"output": self.path(job, strategy, *more), "log": {"every": 1, "to": []}}
        train = {"steps": 6, "batch_size": 3, "learning_rate": 2e-3, "weight_decay": 0.1, "micro_batch_tokens": 64}
        recipe["train"] = train | {"precision": "fp32"} | recipe.get("train", {}) | STRATEGIES.get(strategy, {})
        recipe["checkpoint"] = {"every": 3} | recipe.get("checkpoint", {})
        return {"recipe": recipe, "from_checkpoint": start and start / "checkpoints" / "step-00000003"}

    def plain(self, job):
        return glotta.train(**self.job(job, "plain")).folder


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    runs = Runs(tmp_path_factory.mktemp("strategies"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOTTA_CACHE", str(runs.folder / "cache"))
        for processes in (2, 1, 3):
            jobs = [observed(bytes_left_by_a_forward_pass, runs.job(*case)) for case in OBSERVED if processes == 2]
            jobs += [runs.job(*case) for case in SAME_CURVE + ROUNDED if case[2] == processes]
            jobs += [
                runs.job(job, second, count, "after", first, start=runs.path(job, first, 2))
                for job, first, second, count in HANDOVERS
                if count == processes
            ]
            for strategy in MAIN if processes == 3 else []:
                jobs += [runs.job("dropout", strategy)]
                jobs += [runs.job("dropout", strategy, "resumed", start=runs.path("dropout", strategy))]
            assert "Not using the chunked" not in run_under_torchrun(processes, jobs, runs.folder)
    return runs


def assert_same_curve(run, expected, tolerance=1e-4):
    for key in ("loss", "grad_norm", "tokens", "val_loss"):
        assert tiny.curve(run, key) == pytest.approx(tiny.curve(expected, key), rel=tolerance), key


@pytest.mark.parametrize(("job", "strategy", "processes"), SAME_CURVE)
def test_the_curve_and_the_model_are_those_of_one_plain_process(runs, job, strategy, processes):
    run, expected = runs.path(job, strategy, processes), runs.plain(job)
    assert_same_curve(run, expected)
    # Adam turns the rounding of a gradient near zero into a step of its own, so single weights may stray.
    ours, theirs = tiny.saved_weights(run), tiny.saved_weights(expected)
    assert ours.keys() == theirs.keys()
    assert torch.cat([(ours[name] - theirs[name]).flatten() for name in ours]).abs().mean() < 1e-5


@pytest.mark.parametrize(("job", "strategy", "processes"), ROUNDED)
def test_rounded_arithmetic_stays_near_one_plain_process(runs, job, strategy, processes):
    assert_same_curve(runs.path(job, strategy, processes), runs.plain(job), tolerance=0.05)


@pytest.mark.parametrize(("job", "strategy"), OBSERVED)
def test_a_forward_pass_leaves_no_copy_of_the_weights_behind(runs, job, strategy):
    weights = load_file(runs.jobs[job]["model"]["base"] / "model.safetensors")
    assert figure_of(runs.path(job, strategy)) < sum(weight.bfloat16().nbytes for weight in weights.values())


def test_gathering_in_half_precision_rounds_nothing_that_autocast_would_not(runs):
    assert_same_curve(runs.path("full-fp16", "fsdp", 2), runs.path("full-fp16", "ddp", 2), tolerance=1e-6)


@pytest.mark.parametrize(("job", "first", "second", "processes"), HANDOVERS)
def test_a_run_continues_its_curve_on_other_devices_under_another_strategy(runs, job, first, second, processes):
    assert_same_curve(runs.path(job, second, processes, "after", first), runs.plain(job))


@pytest.mark.parametrize("strategy", MAIN)
def test_on_the_same_devices_a_resume_is_exact_to_the_bit_with_dropout(runs, strategy):
    whole, resumed = runs.path("dropout", strategy), runs.path("dropout", strategy, "resumed")
    tiny.assert_same_weights(resumed, whole)
    assert tiny.curve(resumed) == tiny.curve(whole)
