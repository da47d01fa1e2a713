import pytest
import torch

from glotta.kernels.dropout import dropout_mask, new_masks
from glotta.kernels.frozen import dequantized
from glotta.kernels.lora import Projection, fused_lora, plain_lora
from glotta.model import import_bitsandbytes
from tests.support.tensors import assert_same_values_and_gradients, needs_onednn, random_tensors


def siblings(width=64):
    """An input, and three projections of it with other widths, ranks and scales. Also all that has a gradient."""
    shapes = [(2, 35, width), (70, width), (70,), (3, width), (70, 3), (6, width), (2, width), (6, 2)]
    x, weight, bias, a, b, narrow, a2, b2, a3, b3 = random_tensors(*shapes, (3, width), (70, 3))
    projections = [
        Projection([weight.detach() / 8], bias.detach(), a, b, 0.15),
        Projection([narrow.detach() / 8], None, a2, b2, 0.05),
        Projection([weight.detach().flip(0) / 8], None, a3, b3, 0.1),
    ]
    return x, projections, [x, a, b, a2, b2, a3, b3]


@pytest.mark.parametrize("backend", ["default", pytest.param("onednn", marks=needs_onednn)])
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("rate", [0, 0.25])
def test_each_projection_equals_its_layer_plus_its_update_under_a_mask_of_its_own(backend, count, rate):
    x, projections, inputs = siblings()
    torch.manual_seed(0)
    masks = [dropout_mask(x.detach(), packed, rate) / (1 - rate) for packed in new_masks(count, x, rate)]
    plain = [plain_lora(x, each, mask) for each, mask in zip(projections, masks, strict=False)]
    torch.manual_seed(0)
    fused = fused_lora(x, projections[:count], dropout=rate, backend=backend)
    assert_same_values_and_gradients(torch.cat(fused, -1) / 8, torch.cat(plain, -1) / 8, inputs[: 1 + 2 * count])


@pytest.mark.parametrize("rate", [0, 0.25])
@pytest.mark.parametrize("input_learns", [True, False])
def test_compiling_changes_neither_the_masks_nor_the_gradients(rate, input_learns):
    x, projections, inputs = siblings()
    x.requires_grad_(input_learns)
    found = []
    for kernel in (torch.compile(fused_lora, backend="aot_eager", fullgraph=True), fused_lora):
        torch.manual_seed(0)
        found.append(torch.cat(kernel(x, projections, dropout=rate), -1))
    assert_same_values_and_gradients(*found, inputs[not input_learns :])


@pytest.mark.parametrize("rate", [0.05, 0.1, 0.5])
@pytest.mark.parametrize("cuda_like", [set(), {"cpu"}], ids=["bits", "seeds"])
def test_masks_drop_at_their_rate_and_independently(rate, cuda_like, monkeypatch):
    monkeypatch.setattr("glotta.kernels.devices.CUDA_LIKE", cuda_like)
    torch.manual_seed(0)
    like = torch.empty(1001, 999)
    first, second = (1 - dropout_mask(like, packed, rate) for packed in new_masks(2, like, rate))
    assert first.unique().tolist() == [0, 1]
    for dropped, expected in [
        (first, rate),
        (first * second, rate**2),
        (first[1:] * first[:-1], rate**2),
        (first[:, 1:] * first[:, :-1], rate**2),
    ]:
        assert dropped.mean().item() == pytest.approx(expected, abs=4.5 * (expected / dropped.numel()) ** 0.5)


def test_the_number_that_a_small_mask_drops_is_binomial():
    torch.manual_seed(0)
    like = torch.empty(3)
    dropped = torch.stack([3 - dropout_mask(like, packed, 0.3).sum() for packed in new_masks(8000, like, 0.3)])
    assert (dropped.long().bincount() / 8000).tolist() == pytest.approx([0.343, 0.441, 0.189, 0.027], abs=0.02)


def quantized(storage, weight):
    """The tensors that the kernel takes, and the matrix as bitsandbytes itself restores it."""
    import_bitsandbytes()
    functional = pytest.importorskip("bitsandbytes.functional")
    if storage == "int8":
        codes, scales, _ = functional.int8_vectorwise_quant(weight.half())
        return [codes, scales], functional.int8_vectorwise_dequant(codes, scales)
    codes, state = functional.quantize_4bit(weight, compress_statistics=storage == "nested-nf4", quant_type="nf4")
    nested = [state.state2.absmax, state.state2.code, state.offset] if state.nested else []
    return [codes, state.absmax, *nested], functional.dequantize_4bit(codes, state)


@pytest.mark.parametrize("storage", ["int8", "nf4", "nested-nf4"])
@pytest.mark.parametrize("width", [64, 50])
def test_a_quantized_base_gives_what_its_dequantized_copy_does_and_is_not_kept(storage, width):
    x, projections, inputs = siblings(width)
    pairs = [quantized(storage, each.stored[0]) for each in projections]
    torch.testing.assert_close(dequantized(storage, pairs[0][0], (70, width), torch.float32), pairs[0][1])
    plain = [plain_lora(x, each._replace(stored=[dense])) for each, (_, dense) in zip(projections, pairs, strict=True)]
    packed, kept = [each._replace(stored=stored) for each, (stored, _) in zip(projections, pairs, strict=True)], []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor) or tensor, lambda tensor: tensor):
        fused = fused_lora(x, packed, storage)
    assert_same_values_and_gradients(torch.cat(fused, -1) / 8, torch.cat(plain, -1) / 8, inputs)
    assert [each.shape for each in kept if each.is_floating_point() and each.numel() > 1000] == [(70, width)]  # x
