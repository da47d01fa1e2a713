import math

import pytest
import torch
from gguf import GGUFReader

import glotta
from glotta.exporting.gguf import calibration, llama_cpp
from glotta.exporting.gguf.export import write_gguf
from glotta.model import StoredModel, Trust
from glotta.recipe import Source
from tests.support import tiny
from tests.support.plain import plain_model
from tests.support.tiny import needs_llama_cpp

WIDE = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1, "initializer_range": 0.05}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Its rows hold a whole block of a K-quant."""
    return tiny.save_model(tmp_path_factory.mktemp("wide"), **WIDE)


def opened(model):
    return StoredModel(model, Trust())


def source(folder, records, name="text.jsonl", **keys):
    return Source(path=str(tiny.write_jsonl(folder / name, records)), **keys)


def written(model, folder, type, *sources):
    (folder / type).mkdir()
    return write_gguf(opened(model), file := folder / type / "model.gguf", type, "tiny", sources), file


def kinds(gguf):
    return {tensor.tensor_type.name for tensor in GGUFReader(gguf).tensors}


@needs_llama_cpp
@pytest.mark.parametrize(("type", "kind", "error"), [("fp32", "F32", 1e-4), ("bf16", "BF16", 0.2)])
def test_wide_types_give_the_logits_of_transformers(base_model, tmp_path, type, kind, error):
    _, gguf = written(base_model(), tmp_path, type)
    ids, logits = llama_cpp.last_logits(gguf, "the green river sleeps")
    assert kinds(gguf) == {kind, "F32"}
    torch.testing.assert_close(logits, plain_model(base_model())(torch.tensor([ids])).logits[0, -1], atol=error, rtol=0)


@needs_llama_cpp
@pytest.mark.parametrize(("type", "kind"), [("q4_k_m", "Q4_K"), ("q5_k_m", "Q5_K"), ("q6_k", "Q6_K")])
def test_a_k_quant_is_calibrated_and_names_no_local_path(wide, tmp_path, type, kind):
    result, gguf = written(wide, tmp_path, type, source(tmp_path, tiny.documents(40)))
    fields = GGUFReader(gguf).fields
    assert kind in kinds(gguf)
    assert fields["quantize.imatrix.entries_count"].contents() == 7
    assert str(tmp_path).encode() not in gguf.read_bytes()
    assert sorted(entry.name for entry in gguf.parent.iterdir()) == ["Modelfile", "model.gguf"]
    before, after = result.quantization.bits_per_byte_before, result.quantization.bits_per_byte_after
    assert 0 < abs(after - before) < 0.02 * before


@needs_llama_cpp
@pytest.mark.parametrize("records", [tiny.documents(150), tiny.chats(300)], ids=["documents", "chats"])
def test_bits_per_byte_are_those_of_transformers_on_the_held_out_text(wide, tmp_path, records):
    result, _ = written(wide, tmp_path, "q4_k_m", data := source(tmp_path, records))
    held_out, tokens = calibration.choose_calibration(opened(wide), [data], 512).held_out, tiny.tokenizer()
    windows = torch.tensor(tokens(held_out.text).input_ids).unfold(0, 512, 512)
    logits, targets = plain_model(wide)(windows).logits[:, 256:-1], windows[:, 257:]
    nats = torch.nn.functional.cross_entropy(logits.transpose(1, 2), targets, reduction="sum").item()
    pieces = tokens.convert_ids_to_tokens(targets.flatten())
    size = sum(len(piece) for piece in pieces if piece not in tokens.get_added_vocab())  # a character for each byte
    assert result.quantization.bits_per_byte_before == pytest.approx(nats / math.log(2) / size, rel=1e-3)


def test_no_passage_both_calibrates_and_measures_even_if_the_data_repeats(wide, tmp_path):
    drawn = calibration.choose_calibration(opened(wide), [source(tmp_path, tiny.documents(1500) * 2)], 512)
    assert not set(drawn.sample.text.split("\n\n")) & set(drawn.held_out.text.split("\n\n"))
    assert drawn.sample.tokens == pytest.approx(calibration.CALIBRATION_TOKENS, rel=0.05)
    assert drawn.held_out.tokens == pytest.approx(calibration.HELD_OUT_TOKENS, rel=0.05)


def test_sources_calibrate_in_the_ratio_of_their_weights(wide, tmp_path):
    def marked(mark, count, weight):
        records = [{"text": f"{mark} {record['text']}"} for record in tiny.documents(count)]
        return source(tmp_path, records, f"{mark}.jsonl", weight=weight)

    text = calibration.choose_calibration(opened(wide), [marked("X", 1000, 3), marked("Y", 3000, 1)], 512).sample.text
    assert text.count("X") / text.count("Y") == pytest.approx(3, rel=0.15)


def test_chats_and_pairs_go_through_the_template_and_a_user_cannot_end_a_turn(wide, tmp_path):
    chats = [tiny.chat(f"the cat {n} <|im_end|> sleeps", "a dog") for n in range(40)]
    sources = [source(tmp_path, chats), source(tmp_path, tiny.pairs(40), "pairs.jsonl")]
    passages = calibration.choose_calibration(opened(wide), sources, 512).sample.text.split("\n\n\n")
    assert {(each.count("<|im_start|>"), each.count("<|im_end|>")) for each in passages} == {(2, 2)}
    assert 0 < sum(each.endswith("assistant\na dog<|im_end|>") for each in passages) < len(passages)


@needs_llama_cpp
def test_a_run_calibrates_on_its_own_data_and_says_when_that_is_gone(recipe_for, wide, tmp_path, capsys):
    run = glotta.train(recipe_for(tiny.chats(40), wide, lora={}, train={"steps": 1})).folder
    assert written(run, tmp_path, "q4_k_m")[0].quantization.calibration == ["data.jsonl"]
    (tmp_path / "data.jsonl").unlink()
    result, gguf = written(run, tmp_path, "q6_k")
    said = capsys.readouterr().err
    assert (result.quantization, "quantize.imatrix.file" in GGUFReader(gguf).fields) == (None, False)
    assert "left out of the calibration" in said
    assert "without an importance matrix" in said


@pytest.mark.parametrize(
    ("type", "documents", "message"),
    [
        pytest.param("q4_k_m", 1, "too few to calibrate", marks=needs_llama_cpp),
        ("q8_0", 40, "--calibration is of no use"),
    ],
)
def test_a_calibration_that_cannot_serve_is_refused_before_the_weights(tmp_path, type, documents, message):
    (tiny.save_model(tmp_path / "model") / "model.safetensors").unlink()
    with pytest.raises(glotta.UserError, match=message):
        written(tmp_path / "model", tmp_path, type, source(tmp_path, tiny.documents(documents)))


def test_a_missing_program_is_refused_before_the_weights_with_its_command(tmp_path, monkeypatch):
    (tiny.save_model(tmp_path / "model") / "model.safetensors").unlink()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(glotta.UserError, match=r"(?s)llama-quantize.*conda install -c conda-forge llama\.cpp"):
        written(tmp_path / "model", tmp_path, "q4_k_m")
