import os
import shutil
import subprocess

import pytest

import glotta
from tests.support import tiny
from tests.support.pages import Page

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
MARKUP = """</script><!--'"><img src=x onerror="console.error('ran')"><a href="#">link</a>&amp;"""
# Names reach plotly.js only in the label under the pointer.
HOVER = """<script>
Plotly.Fx.hover(document.querySelectorAll(".plot")[1], { xval: 0 });
console.log("hovered");
</script></body>"""


def open_in_chromium(file, profile):
    """The document once its scripts have run, and the console's lines."""
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={profile}", "--enable-logging=stderr"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *flags, "--virtual-time-budget=2000", "--dump-dom", file.as_uri()]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", timeout=180, check=True)
    return Page(result.stdout), [line for line in result.stderr.splitlines() if ":CONSOLE" in line]


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")
def test_in_a_browser_the_charts_are_drawn_the_console_is_clean_and_markup_is_inert(recipe_for, tmp_path):
    texts = ["你好，世界", "Привет, мир", "مرحبا بالعالم"]
    records = [tiny.chat(f"{text} {MARKUP}", f"{MARKUP} {text}") for text in texts * 2]
    sources = [{"path": "data.jsonl", "name": name} for name in (MARKUP, texts[2])]
    data = {"train": sources, "validation": 2, "max_length": 400}
    run = glotta.train(recipe_for(records, output="<img src=x>", data=data, train={"steps": 2}))
    file = run.folder / "report.html"
    start, _, end = file.read_bytes().rpartition(b"</body>")
    file.write_bytes(start + HOVER.encode() + end)

    page, console = open_in_chromium(file, tmp_path / "profile")
    assert len(console) == 1, console
    assert '"hovered"' in console[0]
    classes = [attributes.get("class", "") for _, attributes in page.tags]
    assert classes.count("plot js-plotly-plot") == len(page.figures) == 6
    assert sum(name.startswith("trace scatter") for name in classes) == 7
    assert "trace bars" in classes
    assert not {"img", "a"} & {tag for tag, _ in page.tags}
    assert f"{MARKUP} : " in page.text
    assert any(text.startswith(MARKUP) for text in page.marked)
    quotes = [attributes for tag, attributes in page.tags if tag == "div" and "text" in attributes.get("class", "")]
    assert {attributes.get("dir") for attributes in quotes} == {"auto"}
