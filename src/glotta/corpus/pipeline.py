"""The stages of a preparation, in order. Each reads what the last has written, so any can be run again."""

from functools import partial
from pathlib import Path

from glotta.console import log
from glotta.corpus.cleaning import extraction
from glotta.corpus.cleaning.exclusion import Exclusion, exclusion_tables
from glotta.corpus.cleaning.language import language
from glotta.corpus.cleaning.line_breaks import line_breaks
from glotta.corpus.cleaning.quality import quality
from glotta.corpus.cleaning.running_heads import running_heads
from glotta.corpus.document import Cleaner
from glotta.corpus.duplicates import exact, near
from glotta.corpus.duplicates.keys import keyed
from glotta.corpus.duplicates.matching import Matching
from glotta.corpus.duplicates.minhash import MinHash
from glotta.corpus.masking import pii
from glotta.corpus.reading.inputs import MARKUP_FORMATS, Reader
from glotta.corpus.request import Request
from glotta.corpus.running import ledger
from glotta.corpus.running.executors import Stage, open_runner, run_stage
from glotta.corpus.running.shards import load, save, shard_at
from glotta.corpus.running.tables import write_table
from glotta.corpus.steps import Step
from glotta.corpus.summary import CorpusSummary, SourceSummary, StepSummary
from glotta.corpus.survey import Survey
from glotta.runs import CorpusFolder


class Preparation:
    def __init__(self, request: Request, folder: CorpusFolder) -> None:
        self._request, self._folder, self._work = request, folder, folder.work
        self._skipped = dict.fromkeys(request.kept_steps, "turned off by --keep")
        if not request.wanted:
            self._skipped[Step.LANGUAGE] = "no --language was given"
        if not request.excluded:
            self._skipped[Step.EXCLUDED] = "no --exclude was given"
        self._exclusion = Exclusion(self._work / "excluded.npy", [each.name for each in request.excluded])
        self._texts = Matching(self._work / "texts", exact.text_hashes)
        self._lines = Matching(self._work / "lines", exact.line_hashes, exact.MANY_DOCUMENTS)
        self._passages = Matching(self._work / "passages", near.passage_hashes)
        self._minhash = MinHash(self._work / "minhash")

    def carry_out(self, executor: str, workers: int | None) -> CorpusSummary:
        reader = self._begin()
        with open_runner(executor, workers, self._work) as runner:

            def run(*stages: Stage) -> None:
                for stage in stages:
                    run_stage(stage, runner, self._work)

            run(Stage("Reading", [reader], reader.batches))
            shards = len(raw := reader.shards())
            run(self._extracting(raw))
            survey = Survey.of(self._shards("extracted", shards), self._request.wanted)
            log.info("%s", survey.about_language)
            run(_matching("Matching texts", self._texts), _matching("Matching lines", self._lines))
            run(self._filtering(shards, survey))
            if shards and Step.NEAR_DUPLICATES not in self._skipped:
                run(_matching("Matching passages", self._passages), *self._minhash.stages())
            run(self._writing(shards))
        return self._summary(survey)

    def _begin(self) -> Reader:
        """Reads --exclude before anything is recorded, so that a fault in it can be mended without --restart."""
        request = self._request
        excluded = exclusion_tables(request.excluded, request.encoding) if request.excluded else []
        self._folder.begin(request.identity(is_finished=False))
        write_table(self._exclusion.path, excluded, 3)
        return Reader.of(request, self._folder)

    def _extracting(self, shards: list[Path]) -> Stage:
        with_markup = MARKUP_FORMATS if Step.MENUS in self._skipped else ("wikitext",)
        steps = self._applied(
            (Step.NON_ARTICLES, extraction.non_articles),
            (Step.MENUS, extraction.menus),
            (Step.MARKUP, partial(extraction.markup, formats=with_markup)),
            (Step.MOJIBAKE, extraction.mojibake),
            (Step.RUNNING_HEADS, running_heads),
            (Step.LINE_BREAKS, line_breaks),
            (Step.PII, pii),
        )
        hashing = [partial(keyed, self._work), self._texts.list_hashes, self._lines.list_hashes]
        pipeline = [partial(load, shards), *steps, *hashing, partial(save, self._work / "extracted")]
        return Stage("Extracting", pipeline, len(shards))

    def _filtering(self, shards: int, survey: Survey) -> Stage:
        texts, lines = self._texts.matches(), self._lines.matches()
        spares_copies = Step.EXACT_DUPLICATES in self._skipped
        steps = self._applied(
            (Step.EXACT_DUPLICATES, partial(exact.exact_duplicates, matches=texts, work=self._work)),
            (Step.REPEATED_LINES, partial(exact.repeated_lines, matches=lines, spares_copies=spares_copies)),
            (Step.JUNK, partial(quality, step=Step.JUNK, limits=survey.limits)),
            (Step.REPETITION, partial(quality, step=Step.REPETITION, limits=survey.limits)),
            (Step.LANGUAGE, partial(language, wanted=survey.wanted) if survey.wanted else None),
            (Step.EXCLUDED, self._exclusion),
        )
        hashing = [] if Step.NEAR_DUPLICATES in self._skipped else [self._passages.list_hashes, self._minhash.sign]
        loading, saving = partial(load, self._shards("extracted", shards)), partial(save, self._work / "filtered")
        pipeline = [loading, *steps, saving, *hashing]
        return Stage("Filtering", pipeline, shards)

    def _writing(self, shards: int) -> Stage:
        clusters, passages = self._minhash.matches(), self._passages.matches()
        steps = self._applied(
            (Step.NEAR_DUPLICATES, partial(near.near_duplicates, clusters=clusters, passages=passages, work=self._work))
        )
        pipeline = [partial(load, self._shards("filtered", shards)), *steps, partial(ledger.keep, self._folder)]
        return Stage("Writing", pipeline, shards)

    def _shards(self, name: str, count: int) -> list[Path]:
        return [shard_at(self._work / name, rank) for rank in range(count)]

    def _applied(self, *steps: tuple[Step, Cleaner | None]) -> list[ledger.Applied]:
        return [
            ledger.Applied(self._folder, step, clean) for step, clean in steps if clean and step not in self._skipped
        ]

    def _summary(self, survey: Survey) -> CorpusSummary:
        tallies = {step: ledger.total_tally(self._folder, step) for step in Step}
        sources = ledger.source_summaries(self._folder, tallies)
        totals = {step: tally.total() for step, tally in tallies.items()}
        whole = SourceSummary.of((source.kept for source in sources.values()), totals)
        steps = [
            StepSummary(name=step, skipped=self._skipped.get(step), samples=tally.samples, **dict(totals[step]))
            for step, tally in tallies.items()
        ]
        return CorpusSummary(
            read=whole.read,
            kept=whole.kept,
            steps=steps,
            sources=sources,
            language=survey.language,
            about_language=survey.about_language,
            limits=survey.limits,
        )


def _matching(title: str, matching: Matching) -> Stage:
    return Stage(title, [matching.match], matching.tasks())
