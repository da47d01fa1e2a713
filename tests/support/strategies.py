"""The jobs that are run under each strategy, and the comparison with one plain process."""

import pytest
from safetensors.torch import load_file, save_file

import glotta
from tests.support import families, tiny
from tests.support.tiny import pairs

STRATEGIES = {
    "ddp": {"strategy": "ddp"},
    "fsdp": {"strategy": "fsdp"},
    "zero1": {"deepspeed": {"stage": 1}},
    "zero2": {"deepspeed": {"stage": 2}},
    "zero3": {"deepspeed": {"stage": 3}},
    "zero2-offload": {"deepspeed": {"stage": 2, "offload": True}},
}


RECENT = ("gemma4", "qwen3_5", "gpt_oss", "granite")
HALVED = [("full", "fp16"), ("masked", "bf16"), ("nf4", "bf16"), ("own-rate", "bf16")]


def with_soft_attention(folder):
    """Gemma 4 does not scale its scores down. With norms of 1, its attention would magnify rounding 250 times."""
    weights = load_file(file := folder / "model.safetensors")
    save_file({key: value / 4 if "q_norm" in key else value for key, value in weights.items()}, file, {"format": "pt"})
    return folder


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
                    "init": "zero_outputs",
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
        for name in RECENT:
            base = with_soft_attention(families.save_model(folder / name, name, initializer_range=0.05))
            self.jobs[name] = {"model": {"base": base}, "data": chats}
            self.jobs[f"{name}-lora"] = self.jobs[name] | {"lora": {"rank": 2}}
        teacher = tiny.save_model(folder / "teacher", num_hidden_layers=1)
        taught = [text["train"], {"path": chats["train"], "teacher": teacher, "teacher_weight": 2}]
        self.jobs["taught"] = {"model": {"base": llama}, "data": {"train": taught, "validation": 2, "max_length": 256}}
        mixture = [{"path": source["train"], "weight": 1} for source in (text, foreign)]
        self.jobs["mixture"] = {"model": {"base": llama}, "data": text | {"train": mixture}}
        for job in ("full", "masked", "dpo", "mixture"):  # in batches so large that each process reads only its own
            self.jobs[f"dealt-{job}"] = self.jobs[job] | {"train": self.jobs[job].get("train", {}) | {"batch_size": 9}}
        for job, precision in HALVED:
            train = self.jobs[job].get("train", {}) | {"precision": precision}
            self.jobs[f"{job}-{precision}"] = self.jobs[job] | {"train": train}
        # Sharded gradients' norm is summed in another order, and clipping by it would round some weights otherwise.
        self.jobs["full-fp16"]["train"]["clip_norm"] = 0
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


def assert_same_curve(run, expected, tolerance=1e-4):
    for key in ("loss", "grad_norm", "tokens", "val_loss"):
        assert tiny.curve(run, key) == pytest.approx(tiny.curve(expected, key), rel=tolerance), key
    for key in ("reward_margin", "val_reward_margin"):  # of DPO, which begin at zero
        assert tiny.curve(run, key) == pytest.approx(tiny.curve(expected, key), abs=10 * tolerance), key
