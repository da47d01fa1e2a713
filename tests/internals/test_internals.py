"""Each private name that glotta uses still exists, and still does what glotta takes it to do."""

import copy
import sys
from itertools import product
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig

from benchmarks.gpu.cuda_on_cpu import cuda_on_cpu
from glotta.internals import chat_templates, dynamo, huggingface, pytorch
from glotta.kernels.attention import plain_attention
from glotta.model.build import enable_checkpointing
from glotta.tokenizer import ChatFormat, TemplateRefusal
from tests.support import gguf_models, tiny
from tests.support.stock import STOCK
from tests.support.tensors import needs_onednn, random_tensors


def model_of(architecture="llama", **options):
    config = AutoConfig.for_model(architecture, vocab_size=50, pad_token_id=0, **tiny.ARCHITECTURES[architecture])
    return AutoModelForCausalLM.from_config(config, **options)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc/cpuinfo")
def test_the_processors_features_are_those_that_the_kernel_lists():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    assert pytorch.cpu_has_amx() == ("amx_tile" in flags)
    assert pytorch.cpu_has_bf16() == bool(flags & {"amx_tile", "avx512_bf16"})


def test_the_allocator_parses_its_settings():
    pytorch.set_allocator_settings("expandable_segments:False")
    with pytest.raises((RuntimeError, ValueError), match=r"expandable_segments|True"):
        pytorch.set_allocator_settings("expandable_segments:perhaps")


@needs_onednn
def test_onednn_multiplies():
    x, weight = (tensor.detach() for tensor in random_tensors((5, 8), (3, 8)))
    assert pytorch.has_onednn_linear()
    torch.testing.assert_close(pytorch.onednn_linear(x, weight), x @ weight.T)


def test_the_softmaxs_backward_is_autograds():
    scores, upstream = random_tensors((3, 7), (3, 7))
    (expected,) = torch.autograd.grad(probabilities := scores.softmax(-1), scores, upstream)
    torch.testing.assert_close(pytorch.softmax_backward(upstream, probabilities), expected)


def test_the_flash_operator_takes_its_arguments_in_this_order():
    tensors = [tensor.detach().bfloat16() for tensor in random_tensors(*[(6, 2, 8)] * 3)]
    bounds, options = [torch.tensor([0, 6], dtype=torch.int32)] * 2, {"causal": True, "scale": 0.3, "window": (2, 0)}
    with cuda_on_cpu():  # whose kernel is called through PyTorch's own schema
        found = pytorch.flash_attention_with_dropout(tensors, bounds, [6, 6], dropout=0.0, **options)
    heads_first, allowed = (t.transpose(0, 1)[None].float() for t in tensors), torch.ones(6, 6).tril().triu(-2).bool()
    expected = plain_attention(*heads_first, allowed, scale=0.3)[0].transpose(0, 1)
    torch.testing.assert_close(found.float(), expected, atol=0.02, rtol=0.02)


def test_tensors_are_multiplied_in_place():
    pytorch.multiply_all(tensors := [torch.ones(2), torch.ones(3)], 2.0)
    assert torch.cat(tensors).tolist() == [2.0] * 5


def test_non_persistent_buffers_are_those_that_the_state_lacks():
    module = nn.BatchNorm1d(2)
    module.register_buffer("constant", torch.ones(1), persistent=False)
    assert (
        pytorch.non_persistent_buffers(module)
        == {"constant"}
        == dict(module.named_buffers()).keys() - module.state_dict().keys()
    )


def test_a_shallow_copy_gets_parameters_of_its_own():
    twin = copy.copy(original := nn.RMSNorm(2))
    pytorch.own_parameters(twin, {"weight": nn.Parameter(torch.zeros(2))})
    assert (original.weight.tolist(), twin.weight.tolist()) == ([1, 1], [0, 0])


def test_a_replaced_parameter_passes_its_gradient_on_and_comes_back():
    weight = (linear := nn.Linear(1, 1, bias=False)).weight
    with pytorch.replacing_parameters([linear], lambda weight: 3 * weight):
        linear(torch.ones(1)).backward()
    assert (linear.weight is weight, weight.grad.item()) == (True, 3)


def test_a_function_compiles_once_though_its_first_length_equals_its_width():
    graphs = []
    compiled = torch.compile(lambda x, y: x @ y, dynamic=True, backend=lambda graph, _: graphs.append(graph) or graph)
    with dynamo.compiling_for_any_length():
        for length in (4, 7):
            compiled(torch.ones(length, 4), torch.ones(4, 4))
    assert len(graphs) == 1


def test_inductor_reads_its_options():
    with pytest.raises(Exception, match="no_such_option"):
        dynamo.inductor(torch.fx.symbolic_trace(lambda x: (x + 1,)), [torch.ones(2)], {"no_such_option": True})


def test_a_config_names_its_kernels():
    config = model_of("mixtral", attn_implementation="eager", experts_implementation="batched_mm").config
    assert [getattr(config, key) for key in huggingface.KERNEL_SETTINGS] == ["eager", "batched_mm"]
    assert huggingface.attention_of(config) == "eager"


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_a_model_that_supports_sdpa_gets_it_by_default(architecture):
    model = model_of(architecture)
    assert (
        huggingface.supports_sdpa(model)
        == (huggingface.attention_of(model.config) == "sdpa")
        == (architecture == "llama")
    )


def test_the_parts_kept_in_fp32_are_those_that_transformers_keeps(tmp_path, monkeypatch):
    model = model_of()
    model.save_pretrained(tmp_path)
    monkeypatch.setattr(type(model), "_keep_in_fp32_modules_strict", ["input_layernorm"])
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16)
    wide = {name.split(".")[-2] for name, weight in loaded.named_parameters() if weight.dtype == torch.float32}
    assert set(huggingface.parts_kept_in_fp32(loaded)) == wide == {"input_layernorm"}


def test_only_the_chosen_tensors_are_initialized():
    before = copy.deepcopy((model := model_of()).state_dict())
    mlp = model.model.layers[0].mlp
    huggingface.initialize_only(model, [mlp.up_proj.weight], {mlp.up_proj, mlp.down_proj})
    changed = [name for name, weight in model.state_dict().items() if not torch.equal(weight, before[name])]
    assert changed == ["model.layers.0.mlp.up_proj.weight"]


def test_a_generation_config_that_is_kept_no_longer_counts_as_made_from_the_models():
    generation = GenerationConfig.from_model_config(model_of().config)
    assert generation.to_dict()["_from_model_config"]
    huggingface.keep_as_saved(generation)
    assert not generation.to_dict().get("_from_model_config")


def test_a_layer_is_checkpointed_through_the_wrapped_function():
    model, calls = model_of().train(), []
    enable_checkpointing(model)
    huggingface.wrap_checkpointing(model.model.layers[0], lambda inner: lambda *given: calls.append(1) or inner(*given))
    model(torch.tensor([[1, 2]]))
    assert calls == [1]


@pytest.mark.parametrize(("architecture", "expected"), [("llama", None), ("gemma2", 32**0.5)])
def test_the_scale_of_an_embedding_is_found_under_trainable_rows(architecture, expected):
    model = get_peft_model(model_of(architecture), LoraConfig(target_modules=["q_proj"], trainable_token_indices=[3]))
    scale = huggingface.embedding_scale(model.get_input_embeddings().token_adapter)
    assert (scale and float(scale)) == pytest.approx(expected)


def test_every_stock_template_renders_bare_messages_as_transformers_does():
    tokenizer, rendered = gguf_models.qwen35_tokenizer(), 0
    messages = tiny.chat(" {{ 1 }} a\n", "<think>b</think> c ", system="d")["messages"]
    for path, start, end in product(STOCK.glob("*.jinja"), (0, 1), (2, 3)):
        template, given, is_prompt = path.read_text(encoding="utf-8"), messages[start:end], end == 2
        chat = ChatFormat(tokenizer, template)
        try:
            expected = tokenizer.apply_chat_template(
                given, chat_template=template, tokenize=False, add_generation_prompt=is_prompt
            )
        except Exception:
            with pytest.raises(TemplateRefusal):
                chat.render(given, prompt=is_prompt)
        else:
            assert chat.render(given, prompt=is_prompt) == expected, path.name
            rendered += 1
    assert rendered > 40
    assert chat_templates.has_stock_renderer(tokenizer)
