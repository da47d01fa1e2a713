"""The rules of the layout that import-linter and ruff cannot check."""

import ast
import importlib
import re
import subprocess
import sys

from tests.support import tiny

SOURCE = tiny.REPOSITORY / "src" / "glotta"
PACKAGES = {path.parent.name for path in SOURCE.glob("*/__init__.py")}


def test_a_package_uses_only_what_another_exports():
    hidden = []
    for path in SOURCE.rglob("*.py"):
        imports = [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.ImportFrom)]
        for node in imports:
            root, package, *module = [*node.module.split("."), ""][:3]
            if root == "glotta" and package in PACKAGES - {path.relative_to(SOURCE).parts[0]}:
                used = set(filter(None, module)) or {alias.name for alias in node.names}
                exported = importlib.import_module(f"glotta.{package}").__all__
                hidden += [f"{path.name}: {package}.{name}" for name in used.difference(exported)]
    assert hidden == []


def test_each_package_says_its_job_and_stays_small():
    for init in SOURCE.rglob("__init__.py"):
        assert ast.get_docstring(ast.parse(init.read_text("utf-8"))), init
        assert len(list(init.parent.glob("[!_]*.py"))) <= 13, init.parent


def test_dpo_is_named_only_by_its_objective_the_schema_and_the_importer():
    files = (path for path in SOURCE.rglob("*") if path.suffix in (".py", ".jinja", ".js"))
    naming = [path.relative_to(SOURCE) for path in files if re.search(r"(?i)(?<![a-z])dpo", path.read_text("utf-8"))]
    assert {path.parent.as_posix() if path.stem != "schema" else "schema" for path in naming} == {
        "objectives",
        "schema",
        "recipe/rulm",
    }


def test_no_test_imports_another():
    tests = (tiny.REPOSITORY / "tests").rglob("*.py")
    assert [path for path in tests if re.search(r"(?m)^\s*from tests.*\btest_\w+", path.read_text("utf-8"))] == []


def test_help_imports_no_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "glotta", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "glotta.cli" in imported, imported & {"torch", "transformers"}) == (0, True, set())
