import os

import pytest

import glotta


@pytest.fixture(autouse=True)
def _no_settings(tmp_path, monkeypatch):
    for key in [key for key in os.environ if key.startswith("WANDB_") or key == "NETRC"]:
        monkeypatch.delenv(key)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.chdir(tmp_path)


def test_wandbs_own_settings_files_are_honoured(recipe_for, tmp_path):
    files = {"wandb/settings": "mode = offline", ".config/wandb/settings": "project = their-project\nentity = a-team"}
    for name, lines in files.items():  # the first is what `wandb offline` writes
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"[default]\n{lines}\n")
    run = glotta.train(recipe_for(train={"steps": 1}, log={"to": ["wandb"]}))
    (journal,) = run.folder.glob("wandb/offline-run-*/*.wandb")
    assert [word in journal.read_bytes() for word in (b"their-project", b"a-team")] == [True, True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A0=x\n" + "".join(f"A{n + 1}=${{A{n}}}${{A{n}}}\n" for n in range(60)), "expands to more than the limit"),
        ("SLIP=ofline\nWANDB_MODE=${SLIP}", "Weights & Biases: .*mode"),
    ],
    ids=["bomb", "slip"],
)
def test_a_bad_env_file_is_refused(recipe_for, tmp_path, text, message):
    (tmp_path / "keys.env").write_text(text)
    with pytest.raises(glotta.UserError, match=message):
        glotta.train(recipe_for(log={"to": ["wandb"], "env_file": "keys.env"}))
    assert "WANDB_MODE" not in os.environ
