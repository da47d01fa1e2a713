"""`glotta adapt`."""

import os
from dataclasses import dataclass
from pathlib import Path

from glotta.adapting import Request, TestNames, open_tests
from glotta.api.command.interim import base_for_job
from glotta.api.command.scope import command_scope
from glotta.language import Language, Wanted
from glotta.records import Files, Texts, local_files
from glotta.runs import AdaptationFolder, Summary, hub, locate_model


@dataclass(frozen=True)
class AdaptResult(os.PathLike[str]):
    """A finished adaptation. It stands for its folder wherever a path or a MODEL is expected."""

    folder: Path
    model: Path
    summary: Summary

    def __fspath__(self) -> str:
        return str(self.folder)


@command_scope()
def adapt(
    model: str | os.PathLike[str],
    *,
    text: Files,
    output: str | os.PathLike[str],
    replay: Files | None = None,
    no_replay: bool = False,
    chat: Files | None = None,
    tokens: int | None = None,
    minutes: float | None = None,
    new_tokens: int | None = None,
    eval: TestNames = (),
    language: str | None = None,
    language_sample: Files | None = None,
    quantize: str | None = None,
    device: str = "auto",
    devices: int | None = None,
    restart: bool = False,
    skip_bad_records: bool = False,
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
) -> AdaptResult:
    """Teach `model` the language of `text`, or resume if `output` holds that adaptation unfinished.

    Against forgetting, training is held close to `model` on chats or text that it writes itself, or else on `replay`,
    unless `no_replay`. `chat` is conversations to tune on last. The budget of all training is `tokens` or `minutes`,
    and by default one pass. `new_tokens` overrides how many tokens the vocabulary gains. `quantize` is nf4, int8 or
    none, and by default nf4 if nothing else fits. `device` runs every stage and measurement, and may change.

    `eval` has tasks of `evaluate` to score before and after, as "TASK=FILE" or a mapping. They may be added once the
    adaptation has finished. `language` or a `language_sample` is the one to measure, by default the main one of `text`.
    """

    def texts(files: Files, flag: str) -> Texts:
        return Texts.of(files, skip_bad_records=skip_bad_records, name=flag)

    folder = AdaptationFolder(Path(output).expanduser().absolute())
    if not restart:  # a resume keeps to the revision that it began on
        hub.keep_to(folder.recall("commits") or {})
    learned = texts(text, "--text")
    replayed = None if replay is None else texts(replay, "--replay")
    chats = None if chat is None else texts(chat, "--chat")
    sample = None if language_sample is None else texts(language_sample, "--language-sample")
    named = None if language is None else Language.of(language)
    tests = open_tests(eval, named, sample, skip_bad_records=skip_bad_records)
    wanted = Wanted.of(named, sample) if named or sample else None
    trust = {"trust_remote_code": trust_remote_code, "allow_pickle": allow_pickle}
    folder.require_ours_or_empty()
    with folder.locked():
        request = Request(
            base=locate_model(base_for_job(model, folder, restart=restart, **trust)),
            text=learned,
            replay=replayed,
            chat=chats,
            tokens=tokens,
            minutes=minutes,
            new_tokens=new_tokens,
            no_replay=no_replay,
            quantize=quantize,
            **trust,
        )
        request.require_outside(folder.path)
        folder.require_inputs_safe(
            [*request.input_files(), *(("--eval", path) for test in tests for path in local_files(test.source))],
            restart=restart,
        )
        from glotta.adapting.adaptation import Adaptation  # only now, so that a typo does not wait for torch

        summary = Adaptation(request, folder, wanted, device, devices).carry_out(tests, restart=restart)
    return AdaptResult(folder.path, folder.model, summary)
