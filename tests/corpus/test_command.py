import json
import subprocess
import sys
import time

import psutil
import pytest

import glotta
from glotta import UserError
from glotta.corpus import pipeline
from glotta.corpus.reading import inputs
from glotta.recipe import Source
from glotta.records import Texts, source_files
from tests.support import tiny
from tests.support.documents import Prepared, page, pdf, prose, written
from tests.support.pages import Page
from tests.support.slurm import needs_slurm, run

SMALL_SHARDS = 30_000
COMMAND = (
    f"from glotta.corpus.reading import inputs as i; i._LEAST_SHARD = {SMALL_SHARDS}; import glotta.cli as c; c.main()"
)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "_LEAST_SHARD", SMALL_SHARDS)
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "in").mkdir()
    for number in range(3):
        texts = [prose(seed % 50, 3 + number) for seed in range(20 * number, 20 * number + 25)]
        tiny.write_jsonl(folder / f"{number}.jsonl", [{"text": text} for text in [*texts, *written("en")[:4]]])
    (folder / "page.html").write_text(page(written()[:4]), encoding="utf-8")
    (folder / "page.pdf").write_bytes(pdf(written()[:4]))
    return folder


def contents(folder):
    """Every file but the report, which has the folder's name."""
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != "report.html")
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def test_the_command_prints_a_funnel_that_adds_up_and_changes_no_input(folder, cli):
    before = contents(folder)
    status, out, _ = cli("prepare", "in", "--language", "pt", "--output", "out", "--workers", 1)
    read, *steps, kept = [line.split()[1:3] for line in out.split("\n\n")[0].splitlines()[1:]]
    for column in (0, 1):
        assert sum(int(row[column].replace(",", "")) for row in (read, *steps)) == int(kept[column].replace(",", ""))
    assert (status, read[0], kept[0], contents(folder)) == (0, "89", "51", before)
    summary = json.loads((folder.parent / "out" / "summary.json").read_text("utf-8"))
    assert summary["sources"]["page.pdf"]["steps"]["near-duplicates"]["removed"] == 1
    assert "is already prepared" in cli("prepare", "in", "--language", "pt", "--output", "out")[2]


def test_the_report_shows_samples_as_text(tmp_path):
    hostile = "<script>alert(1)</script>" * 9
    tiny.write_jsonl(tmp_path / "<b>.jsonl", [{"text": prose(1)}, {"text": prose(2)}, {"id": "<i>", "text": hostile}])
    corpus = glotta.prepare(tmp_path / "<b>.jsonl", output=tmp_path / "out")
    shown = Page(glotta.report(corpus, tmp_path / "again.html"))
    assert all(part in shown.text for part in (hostile, "<b>.jsonl", "<i>", "--keep junk", "no --language was given"))
    assert "script" not in dict(shown.tags)
    assert (tmp_path / "again.html").read_bytes() == (corpus.folder / "report.html").read_bytes()


@pytest.mark.parametrize("path", ["all/out", "all", "all/**/*", "all/out/*/*.gz"])
def test_other_commands_read_only_the_corpus(folder, path, capsys):
    corpus = Prepared(folder, folder.parent / "all" / "out", language="pt")
    documents = Texts.of(path, skip_bad_records=False).documents("Reading")
    assert ["".join(document.pieces) for document in documents] == list(corpus.kept.values())
    assert "passing over" not in capsys.readouterr().err


@pytest.mark.parametrize(("path", "status"), [("in/page.pdf", 2), ("in/page.*", 2), ("in", 0)])
def test_other_commands_name_prepare_for_raw_documents(folder, cli, base_model, path, status):
    found, _, err = cli("tokenizer", "stats", base_model(), path)
    assert (found, "`glotta prepare " in err, path in err) == (status, True, True)


def test_a_folder_of_the_users_is_not_taken_for_a_corpus(tmp_path):
    tiny.write_jsonl(tmp_path / "preparation.json", [{"text": "a"}])
    assert len(list(Texts.of(tmp_path, skip_bad_records=False).documents("Reading"))) == 1


def test_the_output_may_lie_among_the_inputs_and_other_settings_need_a_restart(folder):
    first = Prepared(folder, folder / "out")
    assert Prepared(folder, folder / "out").kept == first.kept
    with pytest.raises(UserError, match=r"(?s)other --language and --keep.*--restart"):
        Prepared(folder, folder / "out", language="pt", keep="junk")
    assert len(Prepared(folder, folder / "out", language="pt", restart=True).kept) == len(first.kept) - 4
    assert (folder / "out.old-1" / "summary.json").exists()
    assert len(Prepared(folder, folder / "out", language="pt").kept) == len(first.kept) - 4
    with pytest.raises(UserError, match="split is for a hub data set"):
        source_files(Source(path=str(folder / "out"), split="train"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in --language portugese", "Did you mean pt (Portuguese)"),
        ("in --language udm", "--language-sample"),
        ("in --keep langauge", 'Did you mean "language"'),
        ("in --workers 0", "--workers is 0"),
        ("in --executor ray", "local or slurm"),
        ("in --encoding utf-9", "cp1251"),
        ("inn", 'Did you mean "in"'),
        ("in --exclude nothing", "no such file"),
        ("in --output in", "lies in the output"),
        ("in/page.pdf --output in/page.html", "is a file"),
    ],
)
def test_a_mistake_is_refused_before_any_work(folder, cli, arguments, message):
    status, _, err = cli("prepare", "--output", "out", *arguments.split())
    assert (status, message in err, (folder.parent / "out").exists()) == (2, True, False), err


def test_if_nothing_survives_the_step_is_named(folder, cli):
    status, _, err = cli("prepare", "in", "--language", "ru", "--output", "out", "--workers", 1)
    assert (status, "No document is left" in err, "--keep language" in err) == (2, True, True)
    (folder / "scan.pdf").write_text("no PDF")
    assert "unreadable took 1" in cli("prepare", "in/scan.pdf", "--output", "other")[2]


def test_stopped_before_or_within_any_stage_it_ends_with_the_same_corpus(folder, tmp_path, monkeypatch):
    Prepared(folder, tmp_path / "calm", language="pt")
    run_stage, stopped = pipeline.run_stage, []

    def stopping_once(stage, runner, work):
        run_stage(stage, runner, work)
        if stage.title not in stopped:
            stopped.append(stage.title)
            min(work.glob(f"logs/{stage.title.lower().replace(' ', '-')}/completions/*")).unlink()
            raise KeyboardInterrupt

    monkeypatch.setattr(pipeline, "run_stage", stopping_once)
    for _ in range(9):
        with pytest.raises(KeyboardInterrupt):
            Prepared(folder, tmp_path / "out", language="pt")
        with pytest.raises(UserError, match="not yet prepared"):
            Texts.of(tmp_path / "out", skip_bad_records=False)
    Prepared(folder, tmp_path / "out", language="pt")
    assert contents(tmp_path / "out") == contents(tmp_path / "calm")


def test_with_workers_that_are_killed_it_ends_with_the_same_corpus(folder, tmp_path):
    command = [sys.executable, "-c", COMMAND, "prepare", "in", "--output", "out", "--workers", "2"]

    def started_until(stage):
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        while not list(tmp_path.glob(f"out/.work/logs/{stage}/logs/*")):
            assert process.poll() is None
            time.sleep(0.01)
        return process, [each for each in psutil.Process(process.pid).children() if "Loky" in " ".join(each.cmdline())]

    process, workers = started_until("extracting")
    workers[0].kill()
    assert "a worker was killed" in process.communicate()[1]
    process, workers = started_until("filtering")
    process.kill()
    process.communicate(timeout=30)  # returns once the workers have closed the pipe too
    subprocess.run(command, check=True)
    Prepared(folder, tmp_path / "calm")
    assert (len(workers), contents(tmp_path / "out")) == (2, contents(tmp_path / "calm"))


@needs_slurm
def test_under_slurm_it_gives_the_same_corpus(folder, tmp_path, cluster, monkeypatch):
    monkeypatch.setattr(inputs, "_LEAST_SHARD", 3 * SMALL_SHARDS)
    output = tmp_path / "it's $(a) 100%j [b]::c"
    Prepared(folder, tmp_path / "calm", language="pt")
    Prepared(folder, output, language="pt", executor="slurm", workers=4)
    assert contents(output) == contents(tmp_path / "calm")
    assert len(set(run("squeue", "--noheader", "--states=all", "--format=%F").split())) == 9
    monkeypatch.setenv("SBATCH_PARTITION", "none")
    with pytest.raises(glotta.GlottaError, match="sbatch has refused"):
        Prepared(folder, tmp_path / "refused", executor="slurm")
