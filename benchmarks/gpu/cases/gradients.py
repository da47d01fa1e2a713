"""One step's loss and gradients on the fast path, against the plain model in fp32.

The yardstick is the plain model in the same precision: glotta may be twice as far from fp32 as that is.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import sqrt
from pathlib import Path
from statistics import mean, variance

import torch
import torch.nn.functional as F
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn

import glotta
from benchmarks.gpu import small
from benchmarks.gpu.bench import Bench, Figures, Skipped, faults
from benchmarks.gpu.plain import distance, norm_of, plain_model, rounded_to, summed_loss
from benchmarks.gpu.shapes import VARIANTS, Shape, Variant
from benchmarks.gpu.synthetic import Language, write_records
from benchmarks.gpu.waits import waits_in
from benchmarks.gpu.weights import write_model
from glotta.data.example import Example
from glotta.fastpath.scorer import ComputePath
from glotta.hardware.devices import DTYPES, choose_device
from glotta.hardware.world import World
from glotta.optim.loss_scale import LossScale
from glotta.planning.job import Plan
from glotta.planning.plan import make_plan
from glotta.training.scoring.validation import prepare_objective
from glotta.training.setup import set_up
from glotta.training.step import Stepper

_RANK, _BETA, _LOSS_SCALE = 16, 0.1, 256.0
_ROUNDING = {"bf16": 1e-2, "fp16": 2e-3, "fp32": 1e-4}  # allowed beside the yardstick's error, which may be lucky
_RISE, _SLOPE_TOLERANCE = 0.05, 0.15
_DRAWS, _STANDARD_ERRORS = 32, 4  # under dropout a loss is random, so means are compared


@dataclass(frozen=True)
class Outcome:
    loss: float
    gradients: dict[str, Tensor]

    @classmethod
    def of(cls, loss: float, model: nn.Module) -> "Outcome":
        """Takes the gradients out of the model."""
        gradients = {name: w.grad.float() / _LOSS_SCALE for name, w in model.named_parameters() if w.requires_grad}
        model.zero_grad()
        return cls(loss, gradients)

    def worst_error(self, exact: "Outcome") -> tuple[float, str]:
        """Of any one tensor. Beside the whole gradient, the error of one that is nearly zero means nothing."""
        floor = 1e-3 * norm_of(exact.gradients.values())
        errors = {name: (self.gradients[name] - g).norm() / (g.norm() + floor) for name, g in exact.gradients.items()}
        return max((float(error.nan_to_num(torch.inf)), name) for name, error in errors.items())


def compare(bench: Bench, name: str, precision: str) -> Figures:
    variant = VARIANTS[name]
    if precision == "bf16" and not bench.card.is_ampere_or_later:
        raise Skipped("this card has no bf16")
    if variant.quantize:
        small.require_package("bitsandbytes")
    with small.logged() as lines:
        plan, stepper = _ready(bench, variant, precision)
        batch, model = plan.inputs.order.batch_at(1), stepper.scorer.model
        ours = Outcome.of(_step(stepper, batch), model)
    plain = partial(_plain, Path(plan.job.recipe.model.base), variant, stepper, batch, bench.device)
    (exact, draw_exact_loss), yardstick = plain(torch.float32), plain(DTYPES[precision])[0]
    error, worst = ours.worst_error(exact)
    limit = 2 * yardstick.worst_error(exact)[0] + _ROUNDING[precision]
    # The yardstick's own loss may be near by luck, where rounding moves every token's.
    noise = distance(yardstick.gradients, exact.gradients)
    loss_error, loss_noise = abs(ours.loss / exact.loss - 1), 0.05 * min(noise, 1)
    if variant.has_dropout:
        loss_error, by_chance = _mean_loss_error(partial(_step, stepper, batch), draw_exact_loss)
        loss_noise = min(loss_noise, by_chance)
    loss_limit = loss_noise + _ROUNDING[precision]
    path, waits = stepper.scorer.path, _waits(stepper, batch, bench.device)
    figures = {
        "path": str(path),
        "loss_error": loss_error,
        "loss_limit": loss_limit,
        "gradient_error": error,
        "gradient_limit": limit,
        "worst_tensor": worst,
        "whole_gradient_error": distance(ours.gradients, exact.gradients),
        "plain_whole_gradient_error": noise,
        "host_waits": waits,
    }
    checks = {
        "the loss differs from the plain model's": not loss_error <= loss_limit,
        f"the gradient of {worst} differs from the plain model's": not error <= limit,
        "the host waits for the device during the passes": waits and not variant.has_experts,  # the model's own code
    }
    if variant.has_dropout:
        figures["slope"] = slope = _slope(stepper, batch, ours.gradients)
        checks["dropout is left out"] = _step(stepper, batch, number=2) == _step(stepper, batch, number=3)
        checks["the two passes drop different values"] = not abs(slope - 1) <= _SLOPE_TOLERANCE
    return figures | faults(checks | _path_checks(bench, variant, precision, path, lines))


def _ready(bench: Bench, variant: Variant, precision: str) -> tuple[Plan, Stepper]:
    shape = small.shape_for(bench) | variant.config
    base = write_model(bench.folder / "base", shape, edit=partial(_sharpen, shape))
    language, is_dpo = Language(shape["vocab_size"]), variant.train.get("objective") == "dpo"
    records = (language.pairs if is_dpo else language.chats)(6 if bench.rehearse else 16, small.chats_for(bench))
    train = {"batch_size": len(records), "precision": precision, "activation_checkpointing": False}
    train |= {"micro_batch_tokens": 160 if bench.rehearse else 1536}  # a step has several
    recipe = bench.recipe(
        base,
        write_records(bench.folder / "data.jsonl", records),
        model={"quantize": variant.quantize},
        lora={"rank": _RANK, "alpha": 2 * _RANK, "dropout": variant.lora_dropout} if variant.lora else None,
        train=train | variant.train | ({"dpo_beta": _BETA} if is_dpo else {}),
    )
    plan = make_plan(glotta.load_recipe(recipe), world := World.planned(choose_device(bench.device), 1))
    stepper = replace(set_up(plan, world), seed=0, loss_scale=LossScale(_LOSS_SCALE))
    prepare_objective(stepper, plan.inputs, plan.job.calendar.steps)
    for name, weight in stepper.strategy.trained.items():
        if "lora_B" in name:  # while it is zero, A has no gradient
            weight.data.normal_(std=0.02)
    return plan, stepper


def _sharpen(shape: Shape, name: str, weight: Tensor) -> None:
    """Gives random weights what matters of real ones."""
    if shape["model_type"] == "qwen2" and ("q_proj" in name or "k_proj" in name):
        # The slowest rotary pair is only its bias. Whatever varied beside 100 would be lost in bf16, on any path.
        weight.unflatten(0, (-1, 2, shape["head_dim"] // 2))[:, :, -1] = 100 if name.endswith("bias") else 0
    if experts := shape.get("num_local_experts"):  # a token names its experts, or rounding would flip close choices
        if name.endswith("embed_tokens.weight"):
            ranks = weight[:, :experts].argsort().argsort()
            weight[:, :experts] = 12.0 * (ranks < shape["num_experts_per_tok"])
        if name.endswith("gate.weight"):
            weight.copy_(0.2 * torch.eye(*weight.shape))


def _step(stepper: Stepper, batch: list[Example], number: int = 1) -> float:
    return stepper.accumulate_gradients(stepper.objective.batch_units(batch, 0, number), number).loss


def _plain(
    base: Path, variant: Variant, stepper: Stepper, batch: list[Example], device: str, dtype: torch.dtype
) -> tuple[Outcome, Callable[[], Tensor]]:
    """The plain model's step, and a function that computes its loss anew."""
    # transformers' fused attention ignores a soft cap, and its eager one is needlessly coarse in half precision.
    attention = "eager" if dtype == torch.float32 or variant.has_soft_cap else "sdpa"
    model = plain_model(base, device, dtype if variant.lora else torch.float32, attention)
    if variant.quantize:
        model = rounded_to(variant.quantize, model, stepper.scorer.autocast or torch.float32)
    if variant.lora:
        config = LoraConfig(
            r=_RANK, lora_alpha=2 * _RANK, lora_dropout=variant.lora_dropout, target_modules="all-linear"
        )
        model = get_peft_model(model, config)
        for name, weight in stepper.strategy.trained.items():
            model.get_parameter(name).data.copy_(weight)
    loss_of = _preference_loss if stepper.objective.name == "dpo" else _mean_loss

    def compute() -> Tensor:
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            return loss_of(model.train(), batch)

    (_LOSS_SCALE * (loss := compute())).backward()
    return Outcome.of(loss.item(), model), compute


def _mean_loss_error(loss_at_step: Callable[[int], float], draw_exact: Callable[[], Tensor]) -> tuple[float, float]:
    """How far the mean loss under many masks is from the plain model's, and how far chance may put it, as shares."""
    ours = [loss_at_step(number) for number in range(1, _DRAWS + 1)]
    with torch.no_grad():
        exact = [draw_exact().item() for _ in range(_DRAWS)]
    standard_error = sqrt((variance(ours) + variance(exact)) / _DRAWS)
    return abs(mean(ours) / mean(exact) - 1), _STANDARD_ERRORS * standard_error / mean(exact)


def _mean_loss(model: nn.Module, batch: list[Example]) -> Tensor:
    segments = [segment for example in batch for segment in example.segments]
    return sum(summed_loss(model, s.tokens, s.labels) for s in segments) / sum(s.targets for s in segments)


def _preference_loss(model: nn.Module, batch: list[Example]) -> Tensor:
    def margins() -> Tensor:
        losses = torch.stack([summed_loss(model, s.tokens, s.labels) for pair in batch for s in pair.segments])
        return losses[1::2] - losses[::2]

    with torch.no_grad(), model.disable_adapter():
        reference = margins()
    return -F.logsigmoid(_BETA * (margins() - reference)).mean()


def _waits(stepper: Stepper, batch: list[Example], device: str) -> list[str]:
    units = [unit for example in batch for unit in stepper.objective.units(example, ())]
    return waits_in(lambda: stepper.strategy.backward(stepper.batcher.cut(units)[0], 1.0, is_last=True), device)


def _slope(stepper: Stepper, batch: list[Example], gradients: dict[str, Tensor]) -> float:
    """How fast the loss rises along its gradient, under the same dropout, as a share of what that gradient predicts."""
    size = _RISE / norm_of(gradients.values()) ** 2

    def loss_after(steps: int) -> float:
        for name, weight in stepper.strategy.trained.items():
            weight.data.add_(gradients[name], alpha=steps * size)
        return _step(stepper, batch)

    return (loss_after(1) - loss_after(-2)) / (2 * _RISE)


def _path_checks(
    bench: Bench, variant: Variant, precision: str, path: ComputePath, lines: list[str]
) -> dict[str, bool]:
    """A slow path would be right too."""
    kernel = "flash" if bench.card.is_ampere_or_later and precision != "fp32" else "efficient"
    expected = {"layout": "packed", "head": "chunked", "kernel": kernel, "fused_norms": not variant.has_soft_cap}
    expected |= {"shares_prefixes": True, "fused_lora": variant.lora}
    return dict.fromkeys(small.fallbacks(lines), True) | {
        f"the path's {key} is {getattr(path, key)}, not {value}": value and getattr(path, key) != value
        for key, value in expected.items()
    }
