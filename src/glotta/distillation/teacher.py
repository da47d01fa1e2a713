"""A teacher model: whether it suits a student, and what it predicts for the segments that a run will meet."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import torch

from glotta.console import Progress, counted, log
from glotta.data import Prediction, Segment, Taught
from glotta.distillation.predictions import Predictions
from glotta.errors import UserError
from glotta.evaluation.scoring import micro_batches_of, open_scorer
from glotta.fastpath import Scorer
from glotta.hardware import World, release_memory, use_every_core
from glotta.inference.language_model import LanguageModel
from glotta.storage import cache_folder, fingerprint
from glotta.tokenizer import Encoder, RunTokenizer, leading_ids

LIKELIEST = 64  # tokens that are stored for each target

_VERSION = 1  # raise it whenever the same teacher would be stored differently
_TOKENS_OF_A_FILE = {"cpu": 1 << 12, "other": 1 << 18}  # some seconds of work


class Teacher:
    def __init__(self, model: LanguageModel) -> None:
        self.model = model

    @property
    def vocabulary(self) -> int:
        return self.model.encoder.size

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(_VERSION, self.model.fingerprint(), self.model.quantization)

    @cached_property
    def predictions(self) -> Predictions:
        return Predictions(cache_folder("teachers") / self.fingerprint)

    def tokenizer_for(self, student: RunTokenizer, *, has_chats: bool) -> RunTokenizer:
        """What its sources are tokenized by: the student's template, and the teacher's own tokens.

        A student that has gained tokens still has the teacher's, so both can read those.
        """
        name, ours, theirs = self.model.name, student.tokenizer.get_vocab(), self.model.tokenizer.get_vocab()
        if foreign := sorted((id_, token) for token, id_ in theirs.items() if ours.get(token) != id_):
            raise UserError(
                f"The teacher {name} has another vocabulary than the model: {counted(len(foreign), 'token')} of its "
                f"{len(theirs):,} differ, such as {foreign[0][1]!r} at id {foreign[0][0]}.",
                "Give a teacher with the model's tokenizer, or with the one that the model's was extended from.",
            )
        markup = student.markup_ids if has_chats else set(leading_ids(student.tokenizer))
        if unknown := student.tokenizer.convert_ids_to_tokens(sorted(markup - set(theirs.values()))):
            problem = f"The teacher {name} lacks tokens that its data is written in: {' '.join(unknown)}."
            raise UserError(problem, "Give a teacher that has this chat template, or give it plain text.")
        if len(ours) == len(theirs):
            return student
        return replace(
            student, encoder=Encoder(self.model.tokenizer, specials_as_text=student.encoder.specials_as_text)
        )

    def teaching(self, segment: Segment, weight: float = 1.0) -> Segment:
        """The segment with its stored predictions in place of its labels' values."""
        return replace(segment, taught=Taught(self.predictions[segment], weight, self.vocabulary))

    def require_room(self, length: int) -> None:
        if (context := self.model.context) and length > context:
            problem = (
                f"The teacher {self.model.name} takes {context:,} tokens, and its data has examples of {length:,}."
            )
            raise UserError(problem, f"Set data.max_length={context}.")

    def score(self, segments: Callable[[], Iterable[Segment]], world: World) -> None:
        """Stores its predictions for the `segments` that lack them. All processes share the work."""
        # What other machines have scored is still missing after the first round, unless they share the cache.
        for rank, processes in ((world.rank, world.size), (world.rank % world.local_size, world.local_size)):
            own = {
                each.key: each for each in segments() if each.key % processes == rank and each not in self.predictions
            }
            if own:
                self._store(list(own.values()), world)
                release_memory()
            world.barrier()
            self.predictions.refresh()

    @torch.no_grad()
    def _store(self, segments: list[Segment], world: World) -> None:
        model, total, done = self.model, sum(map(len, segments)), 0
        model.device = world.device  # of several GPUs, this process's own
        how = f", in {model.quantization}" if model.quantization else ""
        log.info("The teacher %s%s scores %s.", model.name, how, counted(total, "token"))
        with model.in_use(), Progress("Scoring the teacher", total) as progress:
            scorer = open_scorer(model, model.encoder, [(segment,) for segment in segments])
            use_every_core(world.local_size)  # loading has taken them all
            for part in _parts(segments, _TOKENS_OF_A_FILE["cpu" if model.device.type == "cpu" else "other"]):
                batches = list(micro_batches_of(scorer, [(segment,) for segment in part]))
                found = [each for batch in batches for each in _predicted(scorer, batch, self.vocabulary)]
                self.predictions.add([segment for batch in batches for segment in batch], found)
                done += sum(map(len, part))
                progress.update(done, f"{done:,}/{total:,} tokens")


def _parts(segments: list[Segment], tokens: int) -> Iterator[list[Segment]]:
    part, size = [], 0
    for segment in segments:
        part.append(segment)
        if (size := size + len(segment)) >= tokens:
            yield part
            part, size = [], 0
    if part:
        yield part


def _predicted(scorer: Scorer, segments: list[Segment], vocabulary: int) -> list[Prediction]:
    ids, log_probs = [], []
    for logits in scorer.logits_at_targets(segments):
        logs = logits[:, :vocabulary].log_softmax(1)  # a head may have spare rows
        top = logs.topk(min(LIKELIEST, vocabulary - 1))
        rest = logs.scatter_(1, top.indices, -torch.inf).logsumexp(1, keepdim=True)
        ids.append(top.indices.int().cpu())
        log_probs.append(torch.cat([top.values, rest], dim=1).half().cpu())
    sizes = [segment.targets for segment in segments]
    parts = zip(torch.cat(ids).split(sizes), torch.cat(log_probs).split(sizes), strict=True)
    return [Prediction(its_ids.numpy(), its_logs.numpy()) for its_ids, its_logs in parts]
