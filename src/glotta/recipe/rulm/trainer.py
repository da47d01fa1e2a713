"""Translating a config's `trainer` and `deepspeed` blocks into recipe settings.

rulm passes the first to transformers' TrainingArguments, so the defaults here are that class's.
"""

from collections.abc import Iterator

from glotta.recipe.commented import Setting
from glotta.recipe.rulm.config import Config

_OPTIMIZERS = {
    **dict.fromkeys(("adamw_torch", "adamw_torch_fused", "adamw_hf", "adamw_apex_fused"), "adamw"),
    **dict.fromkeys(("adamw_8bit", "adamw_bnb_8bit"), "adamw_8bit"),
    "paged_adamw_8bit": "paged_adamw_8bit",
}
_SCHEDULES = {
    **{name: name for name in ("linear", "cosine", "inverse_sqrt", "constant")},
    "constant_with_warmup": "constant",
    "cosine_with_min_lr": "cosine",
    "cosine_with_restarts": "cosine_restarts",
}
_DEFAULT_INTERVAL = 500


def trainer_settings(config: Config, *, activation_checkpointing: bool) -> Iterator[Setting]:
    """The settings of the recipe's train, checkpoint and log sections."""
    config.agree({"trainer.adam_epsilon": 1e-8, "trainer.do_train": True})
    yield from _amount(config)
    yield from _optimizer(config)
    yield from _schedule(config)
    yield Setting("train.precision", _precision(config))
    yield Setting("train.activation_checkpointing", activation_checkpointing)
    if config.take("trainer.torch_compile", bool):
        yield Setting("train.compile", True)
    yield from _deepspeed(config)
    yield from _intervals(config)
    yield from _trackers(config)


def _amount(config: Config) -> Iterator[Setting]:
    """The run's length and batch size."""
    epochs, steps = config.take("trainer.num_train_epochs", float, 3), config.take("trainer.max_steps", int, -1)
    yield Setting("train.steps", steps, "max_steps overrides epochs") if steps > 0 else Setting("train.epochs", epochs)
    per_device = config.take("trainer.per_device_train_batch_size", int, 8)
    accumulation = config.take("trainer.gradient_accumulation_steps", int, 1)
    comment = f"{per_device} per device x {accumulation} accumulated; now global: it no longer grows with the GPUs"
    yield Setting("train.batch_size", per_device * accumulation, comment)


def _optimizer(config: Config) -> Iterator[Setting]:
    yield Setting("train.optimizer", config.choose("trainer.optim", _OPTIMIZERS, "adamw_torch"))
    yield Setting("train.learning_rate", config.take("trainer.learning_rate", float, 5e-5))
    betas = [config.take("trainer.adam_beta1", float, 0.9), config.take("trainer.adam_beta2", float, 0.999)]
    yield Setting("train.betas", betas)
    yield Setting("train.weight_decay", config.take("trainer.weight_decay", float, 0.0))
    yield Setting("train.clip_norm", config.take("trainer.max_grad_norm", float, 1.0))


def _schedule(config: Config) -> Iterator[Setting]:
    theirs = config.take("trainer.lr_scheduler_type", str)
    yield Setting("train.schedule", config.choose("trainer.lr_scheduler_type", _SCHEDULES, "linear"))
    if theirs == "cosine_with_restarts":
        yield Setting("train.cycles", config.take("trainer.lr_scheduler_kwargs.num_cycles", int, 1))
    if theirs == "cosine_with_min_lr":
        yield Setting("train.min_learning_rate", config.take("trainer.lr_scheduler_kwargs.min_lr", float, 0.0))

    steps, ratio = config.take("trainer.warmup_steps", float, 0), config.take("trainer.warmup_ratio", float, 0)
    if theirs == "constant":
        yield Setting("train.warmup_steps", 0, "transformers' constant schedule never warms up")
    elif 0 < (steps or ratio) < 1:
        config.replaced("trainer.warmup_steps" if steps else "trainer.warmup_ratio", "5% of the steps")
        yield Setting("train.warmup_steps", "auto")
    else:
        yield Setting("train.warmup_steps", steps)


def _precision(config: Config) -> str:
    asked = [name for name in ("bf16", "fp16") if config.take(f"trainer.{name}", bool, False)]
    if len(asked) > 1:
        raise config.refusal("trainer.fp16", "contradicts trainer.bf16=true", "Keep one of them.")
    return asked[0] if asked else "fp32"


def _deepspeed(config: Config) -> Iterator[Setting]:
    for key in ("deepspeed", "trainer.deepspeed"):
        if name := config.take(key, str):
            if not (file := config.find(name)):
                raise config.refusal(key, "names a file that is absent", "Put it in the config's folder or its parent.")
            config.include(key, file)
        if stage := config.take(f"{key}.zero_optimization.stage", int):
            devices = [f"{key}.zero_optimization.offload_{part}.device" for part in ("optimizer", "param")]
            places = {config.choose(device, {"none": "none", "cpu": "cpu"}, "none") for device in devices}
            yield Setting("train.strategy", "deepspeed")
            yield Setting("train.deepspeed", {"stage": stage, "offload": "cpu" in places})
            return


def _intervals(config: Config) -> Iterator[Setting]:
    """How often to validate, save and log, and which checkpoints to keep."""

    def steps(key: str, default: int) -> int:
        count = config.take(key, float, default)
        if 0 < count < 1:  # a share of the run, whose length the data decides
            config.replaced(key, f"every {default} steps")
            return default
        return count

    def is_on(key: str, default: str) -> bool:
        strategy = config.take(key, str, default)
        if strategy not in ("no", "steps"):
            config.replaced(key, "a number of steps")
        return strategy != "no"

    logged = steps("trainer.logging_steps", _DEFAULT_INTERVAL)
    evaluates = any([is_on("trainer.eval_strategy", "no"), is_on("trainer.evaluation_strategy", "no")])
    saves = is_on("trainer.save_strategy", "steps")
    config.agree({"trainer.logging_strategy": "steps"})
    yield Setting("train.eval_every", steps("trainer.eval_steps", logged) if evaluates else 0)
    yield Setting("checkpoint.every", steps("trainer.save_steps", _DEFAULT_INTERVAL) if saves else 0)
    # Configs leave these two out where rulm's train.py sets them itself.
    yield Setting("checkpoint.keep", config.take("trainer.save_total_limit", int, 1))
    keeps_best = config.take("trainer.load_best_model_at_end", bool, evaluates)
    yield Setting("checkpoint.keep_best", keeps_best, "the result has the lowest validation loss" if keeps_best else "")
    yield Setting("log.every", logged)


def _trackers(config: Config) -> Iterator[Setting]:
    asked = config.take("trainer.report_to", (str, list))
    if asked is None:
        yield Setting("log.to", ["tensorboard"], "rulm's scripts report to Weights & Biases: for that, add wandb")
        return
    names = [asked] if isinstance(asked, str) else asked
    known = [name for name in ("tensorboard", "wandb") if name in names or "all" in names]
    if any(name not in (*known, "all", "none") for name in names):
        config.replaced("trainer.report_to", " and ".join(known) or "no tracker")
    yield Setting("log.to", known)
