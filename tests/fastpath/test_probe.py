"""The probe keeps the paths that are right, however much rounding blurs the model, and refuses those that are not."""

from contextlib import contextmanager, nullcontext

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from transformers import AutoModelForCausalLM

from benchmarks.gpu.cuda_on_cpu import cuda_on_cpu
from benchmarks.gpu.live_bytes import LiveBytes
from glotta.fastpath import fusing, packing
from glotta.fastpath import lora as fused_layers
from glotta.fastpath.casting import computing_in_fp32
from glotta.fastpath.probe import choose_path
from tests.support import tiny
from tests.support.jobs import first_step_loss, ready

BF16 = {"precision": "bf16"}


def biased_qwen2(folder, bias=100, hidden_size=64, **fields):
    """As real Qwen2 weights are: a large bias on the slowest rotary pair of every query and key."""
    tiny.save_model(folder, "qwen2", hidden_size=hidden_size, **fields)
    weights, head = load_file(folder / "model.safetensors"), hidden_size // 4
    for name, weight in weights.items():
        if name.endswith(("q_proj.bias", "k_proj.bias")):
            weight.view(-1, head)[:, [head // 2 - 1, head - 1]] = bias
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


@contextmanager
def cuda_with_plain_kernels():
    """The CPU's fused attention would stand in for CUDA's, and how it rounds such scores depends on the processor."""
    with cuda_on_cpu(), sdpa_kernel(SDPBackend.MATH):
        yield


@pytest.mark.parametrize("device", [nullcontext, cuda_with_plain_kernels])
@pytest.mark.parametrize("lora", [None, {}], ids=["all-weights", "lora"])
@pytest.mark.parametrize("shape", [{"hidden_size": 32}, {"hidden_size": 256, "initializer_range": 0.02}], ids=str)
def test_large_query_and_key_biases_cost_no_fast_path(recipe_for, tmp_path, capsys, device, lora, shape):
    with device():
        _, ours = ready(recipe_for(base=biased_qwen2(tmp_path / "base", **shape), lora=lora, train=BF16))
    assert "Not using" not in capsys.readouterr().err
    assert (ours.scorer.path.layout, ours.scorer.path.shares_prefixes) == ("packed", True)


def with_gradient_times(factor, function):
    """Its values are right to the bit."""

    def wrong(*arguments, **options):
        result = function(*arguments, **options)
        for each in tree_leaves(result):
            if each.requires_grad:
                each.register_hook(lambda gradient: gradient * factor)
        return result

    return wrong


def with_values_times(factor, function):
    return lambda *arguments, **options: tree_map(lambda each: each * factor, function(*arguments, **options))


@pytest.mark.parametrize("bias", [0, 100])
@pytest.mark.parametrize(("fault", "symptom"), [(with_values_times, "loss"), (with_gradient_times, "gradient")])
@pytest.mark.parametrize(
    ("module", "kernel", "name"),
    [
        (fusing, "fused_rms_norm", "fused norms"),
        (fused_layers, "fused_lora", "fused LoRA"),
        (packing, "packed_attention", "packed micro-batches"),
    ],
)
def test_a_kernel_that_is_a_tenth_off_is_refused_in_bf16(
    recipe_for, tmp_path, monkeypatch, capsys, bias, fault, symptom, module, kernel, name
):
    monkeypatch.setattr(module, kernel, fault(1.1, getattr(module, kernel)))
    monkeypatch.setattr("glotta.training.setup.kernels_for", lambda *_: ())
    ready(recipe_for(base=biased_qwen2(tmp_path / "base", bias), lora={}, train=BF16))
    refusals = [line for line in capsys.readouterr().err.splitlines() if line.startswith("Not using")]
    assert refusals == [f"Not using {name}: the {symptom} differs from the plain model's."]


def test_flash_attention_with_wrong_gradients_gives_way_to_the_efficient_kernel(recipe_for, monkeypatch, capsys):
    monkeypatch.setattr(packing, "flash_attention", with_gradient_times(2, packing.flash_attention))
    with cuda_on_cpu():
        _, ours = ready(recipe_for(train=BF16))
    assert ours.scorer.path.kernel == "efficient"
    assert "Not using flash attention: the gradient differs" in capsys.readouterr().err


def test_a_bf16_model_computes_as_its_fp32_copy_does_without_keeping_one(base_model):
    narrow = AutoModelForCausalLM.from_pretrained(base_model("lfm2"), dtype=torch.bfloat16).requires_grad_(False)
    wide = AutoModelForCausalLM.from_pretrained(base_model("lfm2"), dtype=torch.bfloat16).float()
    inputs, copies = torch.randn(1, 9, 32, requires_grad=True), []
    with computing_in_fp32(narrow):
        narrow.lm_head.register_forward_pre_hook(
            lambda head, _: copies.append(
                torch.multiprocessing.reductions.StorageWeakRef(head.weight.untyped_storage())
            )
        )
        found = narrow(inputs_embeds=inputs).logits
    assert copies[0].expired()
    expected = wide(inputs_embeds=inputs).logits
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(logits.square().sum(), inputs) for logits in (found, expected)))
    assert {weight.dtype for weight in narrow.parameters()} == {torch.bfloat16}


class GroupedProducts(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.types = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if "grouped_mm" in str(operation):
            self.types |= {args[0].dtype, args[1].dtype}
        return operation(*args, **kwargs or {})


def test_trained_experts_multiply_in_the_jobs_precision(recipe_for, base_model):
    recipe = recipe_for(base=base_model("mixtral"))
    (plan, half), (_, full) = ready(recipe, "train.precision=bf16"), ready(recipe)
    with GroupedProducts() as products:
        loss = first_step_loss(half, plan.inputs.order.batch_at(1))
    assert products.types == {torch.bfloat16}
    assert loss == pytest.approx(first_step_loss(full, plan.inputs.order.batch_at(1)), rel=0.01)
    found, expected = (each.strategy.trained["model.layers.0.mlp.experts.down_proj"].grad for each in (half, full))
    assert (found - expected).norm() < 0.2 * expected.norm()


def test_with_lora_on_experts_the_probe_holds_no_copy_of_them(recipe_for, tmp_path, monkeypatch):
    base, peaks = tiny.save_model(tmp_path / "base", "mixtral", num_hidden_layers=16, intermediate_size=512), []

    def measured(*arguments, **options):
        with LiveBytes() as live:
            choose_path(*arguments, **options)
        peaks.append(live.peak)

    monkeypatch.setattr("benchmarks.gpu.live_bytes._LARGE", 1 << 16)
    monkeypatch.setattr("glotta.training.setup.choose_path", measured)
    assert ready(recipe_for(base=base, lora={"rank": 1}, train=BF16))[1].scorer.path.layout == "packed"
    assert 0 < peaks[0] < (base / "model.safetensors").stat().st_size
