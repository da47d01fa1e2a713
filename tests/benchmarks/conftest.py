import os
import shutil
import subprocess
import sys

import pytest

from tests.support import tiny

ABSENT = ["datasets", "trl", "plotly", "openpyxl", "gguf", "lm_eval", "deepspeed", "wandb", "kernels"]
# Python imports it first in every process. glotta is then no more installed than the others.
SITECUSTOMIZE = f"""
import importlib.metadata, sys
sys.modules.update(dict.fromkeys({ABSENT}))
sys.path[:] = [folder for folder in sys.path if not folder.endswith("src") or "checkout" in folder]
find = importlib.metadata.Distribution.from_name
importlib.metadata.Distribution.from_name = lambda name: find("not-installed" if name == "glotta" else name)
"""


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """Runs Python in a copy of the checkout, as on a GPU machine that has only what training needs."""
    checkout, site = tmp_path_factory.mktemp("checkout"), tmp_path_factory.mktemp("site")
    for folder in ("src", "benchmarks", "recipes", "tests"):
        shutil.copytree(tiny.REPOSITORY / folder, checkout / folder, ignore=shutil.ignore_patterns("fixtures"))
    shutil.copy(tiny.REPOSITORY / "pyproject.toml", checkout)
    (site / "sitecustomize.py").write_text(SITECUSTOMIZE)

    def run(*arguments, with_src=False):
        path = os.pathsep.join([str(site)] + ([str(checkout / "src")] if with_src else []))
        environment = os.environ | {"PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": ""}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True)

    return run
