"""`export --push`, through the real client to a stand-in for the hub."""

import pytest
import torch
from transformers import AutoModelForCausalLM

import glotta
from tests.support.local_hub import TOKEN, as_the_hub
from tests.support.plain import plain_model


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with as_the_hub(tmp_path / "hf", monkeypatch) as server:
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        yield server


@pytest.fixture
def push(cli, base_model, tmp_path):
    return lambda *flags: cli("export", base_model(), "--format", "hf", "--output", tmp_path / "out", *flags)


@pytest.mark.parametrize("public", [False, True])
def test_a_pushed_model_opens_from_the_hub_and_is_private_unless_asked(hub, base_model, tmp_path, public):
    result = glotta.export(base_model(), format="hf", output=tmp_path / "out", push="me/new", public=public)
    assert (result.url, "me/new" in hub.private) == (f"{hub.url}/me/new", not public)
    assert hub.files("me/new") == {file.name: file.read_bytes() for file in result.folder.iterdir()}
    ids, pushed = torch.tensor([[1, 2, 3]]), AutoModelForCausalLM.from_pretrained("me/new")
    torch.testing.assert_close(pushed(ids).logits, plain_model(base_model())(ids).logits)


def test_files_that_would_mix_an_earlier_model_in_are_removed_and_others_stay(hub, push):
    earlier = ["adapter_config.json", "model.safetensors.index.json", "logo.png", "model-q8_0.gguf", "onnx/config.json"]
    hub.commit("me/old", dict.fromkeys(earlier, b"{}"))
    status, _, said = push("--push", "me/old", "--public")
    assert (status, [name for name in earlier if name in hub.files("me/old")]) == (0, earlier[2:])
    assert "adapter_config.json" in said


@pytest.mark.parametrize(
    ("flags", "token", "cause"),
    [
        ("--push me/new", "", "hf auth login"),
        ("--push me/new", "hf_expired", "refuses your token"),
        ("--push new", TOKEN, "Give OWNER/NAME"),
        ("--push https://example.org/me/new", TOKEN, "Give OWNER/NAME"),
        ("--push me/open", TOKEN, "me/open is public"),
        ("--push me/shut --public", TOKEN, "me/shut is private"),
        ("--public", TOKEN, "Add --push"),
    ],
)
def test_what_would_stop_the_upload_is_refused_before_the_export(hub, push, tmp_path, monkeypatch, flags, token, cause):
    hub.commit("me/open", {}), hub.commit("me/shut", {}), hub.private.add("me/shut")
    monkeypatch.setenv("HF_TOKEN", token)
    status, _, said = push(*flags.split())
    assert (status, cause in said, (tmp_path / "out").exists(), len(hub.commits)) == (2, True, False, 2)


def test_a_failed_upload_keeps_the_export_and_gives_the_command_to_try_again(hub, push, tmp_path):
    hub.commit("me/new", {"adapter_config.json": b"{}"}), hub.private.add("me/new")
    hub.fault, hub.faulty_paths = 403, "/preupload"
    status, _, said = push("--push", "me/new")
    assert (status, (tmp_path / "out" / "model.safetensors").exists()) == (1, True)
    assert f"hf upload me/new {tmp_path / 'out'} --private --delete adapter_config.json" in said


def test_a_token_that_only_reads_is_refused_before_the_export(hub, push, tmp_path):
    hub.role = "read"
    status, _, said = push("--push", "me/new")
    assert (status, "may only read" in said, (tmp_path / "out").exists()) == (2, True, False)
