"""What a model writes in the new language, and how fast."""

import time
from collections.abc import Sequence

from glotta.console import log
from glotta.hardware import release_memory
from glotta.inference import Sampling
from glotta.inference.generation import Generator
from glotta.inference.language_model import LanguageModel
from glotta.runs import Sample
from glotta.tokenizer import Spelling

# The model's own distribution. Any sharper one favours short, common tokens, and would understate a large vocabulary.
_CONTINUING = Sampling(max_new_tokens=64, temperature=1.0)
_ANSWERING = Sampling(max_new_tokens=96, repetition_penalty=1.1)
_NO_CHARACTER = "\N{REPLACEMENT CHARACTER}"
_OPENINGS = 4  # held-out passages whose start the model continues
_OPENING_CHARACTERS = 60


def writing_of(
    model: LanguageModel, passages: list[str], questions: Sequence[str], *, is_brief: bool
) -> tuple[float, list[Sample]]:
    """The characters that the model writes in a second, and what it wrote.

    It is timed as it continues held-out text, one prompt at a time, and then answers the `questions`.
    """
    log.info("Generating with %s.", model.name)
    release_memory()
    generator, spelling = Generator(model), Spelling(model.tokenizer)

    def write(prompt: str, ids: list[int], sampling: Sampling, *, is_question: bool) -> Sample:
        ids = ids[-(model.context - 1) :] if model.context else ids
        (result,) = generator.decoder.continue_all([ids], sampling)
        # Through bytes, since decoders drop a leading space, or spoil a whole run of bytes for one that is wrong.
        tokens = model.tokenizer.convert_ids_to_tokens([id_ for id_ in result.ids if id_ not in model.encoder.added])
        spelled = b"".join(spelling.of(token) for token in tokens if token)
        written = spelled.decode(errors="replace").removesuffix(_NO_CHARACTER)
        return Sample(prompt=prompt, text=written, is_question=is_question, is_cut=not result.has_stopped)

    passages = sorted(passages, key=len, reverse=True)[: _OPENINGS // 2 if is_brief else _OPENINGS]
    openings = [(opening, generator.encode_text(opening)) for opening in map(_opening, passages)]
    write(*openings[0], Sampling(max_new_tokens=2), is_question=False)  # loads the weights and warms up
    started = time.perf_counter()
    samples = [write(*each, _CONTINUING.reseeded(number), is_question=False) for number, each in enumerate(openings)]
    seconds = time.perf_counter() - started
    speed = sum(len(sample.text.replace(_NO_CHARACTER, "")) for sample in samples) / seconds

    for question in questions:
        message = {"role": "user", "content": question}
        ids = generator.encode_chat([message]) if generator.chat else generator.encode_text(question)
        samples.append(write(question, ids, _ANSWERING, is_question=True))
    return speed, samples


def _opening(passage: str) -> str:
    """A prompt from the start of a passage: a few whole words, where the script has words."""
    words = passage[:_OPENING_CHARACTERS].split()
    return " ".join(words[1:-1] or words) or passage.strip()[:_OPENING_CHARACTERS]
