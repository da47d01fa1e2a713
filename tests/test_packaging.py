import os
import shutil
import subprocess
import sys

from tests.support import tiny


def test_the_built_wheel_runs_the_demo_recipe_outside_the_checkout(tmp_path, base_model):
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*install, "--target", tmp_path / "site", tiny.REPOSITORY], check=True)
    shutil.copytree(tiny.REPOSITORY / "recipes", tmp_path / "recipes")

    def run(*command):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True, text=True).stdout

    assert run(sys.executable, "-c", "import glotta; print(glotta.__file__)").startswith(str(tmp_path))
    run(tmp_path / "site" / "bin" / "glotta", "train", "recipes/demo.yaml", f"model.base={base_model()}")
    losses = tiny.curve(tmp_path / "runs" / "demo", "val_loss")
    assert losses[-1] < losses[0]
