"""How a model answers prompts: whether it stops, keeps to the language, and stays out of loops."""

import re

from glotta.evaluation.dataset import Dataset
from glotta.evaluation.result import Outcome
from glotta.evaluation.scores import share
from glotta.inference import Sampling
from glotta.inference.answering import Framing, Reply, reply_to
from glotta.inference.generation import Generator
from glotta.inference.language_model import LanguageModel
from glotta.language import Wanted
from glotta.records import ANSWER_KEY, Prompt

_REPEATED = re.compile(r"(.{1,300}?)\1{2,}", re.DOTALL)
_LOOP_BYTES = 60
_CODE = re.compile(r"```.*?(```|$)", re.DOTALL)


def measure_answers(model: LanguageModel, data: Dataset[Prompt], wanted: Wanted, sampling: Sampling) -> Outcome:
    generator = Generator(model)
    framing = Framing.of(generator, None, "")
    encoded = [framing.encode_prompt(generator, prompt) for prompt in data.records]
    # With less room than the others, an answer would be blamed for not stopping.
    room = model.context and model.context - min(sampling.max_new_tokens, model.context // 2)
    fitting = [ids if not room or len(ids) <= room else None for ids in encoded]
    counts = data.counts([ids is not None for ids in fitting], model.name, model.context)
    found = [_judged(reply, wanted) if reply else {} for reply in reply_to(generator, fitting, sampling)]
    scores = {
        "stop_rate": share(each.get("stops") for each in found),
        "language_rate": share(each.get("in_language") for each in found),
        "loop_rate": share((each.get("loops") for each in found), is_cost=True),
    }
    details = [prompt.record | each for prompt, each in zip(data.records, found, strict=True)]
    return Outcome(scores, counts, details=details)


def has_loop(text: str) -> bool:
    """Whether a stretch comes three times or more in a row, at some length, whatever the numbering of a list."""
    plain = " ".join(re.sub(r"(?<!\S)\d{1,3}(?=[.)]\s)", "0", text).split())
    long = (found for found in _REPEATED.finditer(plain) if len(found[0].encode()) >= _LOOP_BYTES)
    # A table's rule repeats too, but has no letters, and something follows it.
    return any(any(map(str.isalpha, found[1])) or len(plain) - found.end() <= len(found[1]) for found in long)


def _judged(reply: Reply, wanted: Wanted) -> dict:
    in_language = wanted.accepts(_CODE.sub("", reply.conclusion))
    return {
        ANSWER_KEY: reply.text,
        "stops": reply.has_stopped,
        "in_language": in_language,
        "loops": has_loop(reply.text),
    }
