"""Every case, the most informative first. Listing them imports no torch."""

from collections.abc import Iterable
from dataclasses import dataclass

from benchmarks.gpu.bench import GB
from benchmarks.gpu.shapes import VARIANTS

_IN = "benchmarks.gpu.cases"


@dataclass(frozen=True)
class Case:
    name: str
    function: str  # module:name
    arguments: tuple[str, ...] = ()
    after: tuple[str, ...] = ()  # the cases whose files or figures it reads
    memory_bytes: int = 3 * GB  # roughly its most on the GPU. Cases run side by side while they fit.
    is_timed: bool = False  # then nothing runs beside it

    @property
    def group(self) -> str:
        return self.name.partition("/")[0]


def _race(job: str, *peers: str) -> list[Case]:
    inputs = Case(f"{job}/inputs", f"{_IN}.speed:write_inputs", (job,))
    timed = {"after": (inputs.name,), "is_timed": True}
    ours = Case(f"{job}/glotta", f"{_IN}.speed:time_glotta", (job,), **timed)
    theirs = [Case(f"{job}/trainer-{peer}", f"{_IN}.speed:time_trainer", (job, peer), **timed) for peer in peers]
    contenders = tuple(case.name for case in (ours, *theirs))
    return [inputs, ours, *theirs, Case(f"{job}/verdict", f"{_IN}.verdict:judge", (job, *contenders), after=contenders)]


MACHINE = Case("machine", f"{_IN}.machine:describe", is_timed=True)

_GRADIENTS = [
    Case(f"gradients/{name}-{precision}", f"{_IN}.gradients:compare", (name, precision))
    for name, variant in VARIANTS.items()
    for precision in variant.precisions
]
_RACES = [
    _race("chat", "compiled", "eager", "compiled-liger"),
    _race("pretraining", "compiled", "eager"),
    _race("qlora", "compiled", "eager"),
]
_FIRST = 7  # the plain Llama, and its compiled variants, which take longest

CASES = [
    *_GRADIENTS[:_FIRST],
    *(inputs for inputs, *_ in _RACES),  # they write gigabytes while the others run
    *_GRADIENTS[_FIRST:],
    *(Case(f"inference/{kind}", f"{_IN}.inference:compare", (kind,)) for kind in ("lora", "nf4")),
    *(Case(f"resume/{kind}", f"{_IN}.resume:kill_and_resume", (kind,)) for kind in ("lora", "muon")),
    Case("memory/recovery", f"{_IN}.recovery:run_out_of_memory"),
    *(
        Case(f"memory/{kind}", f"{_IN}.memory:compare", (kind,), memory_bytes=14 * GB)
        for kind in ("shared-prompt", "never-trained", "grown-vocabulary", "checkpointing")
    ),
    *(case for _, *timed in _RACES for case in timed),
]
GROUPS = list(dict.fromkeys(case.group for case in CASES))


def select(names: Iterable[str]) -> list[Case]:
    """The cases and groups of these names, with the cases that they read."""
    wanted = set(names)
    if unknown := wanted - {*GROUPS, MACHINE.name, *(case.name for case in CASES)}:
        name = min(unknown)
        kin = [case.name for case in CASES if name.startswith(f"{case.group}/")]
        raise LookupError(f'There is no case "{name}". Choose from: {", ".join(kin or GROUPS)}.')
    for case in reversed(CASES):
        if wanted & {case.name, case.group}:
            wanted |= {case.name, *case.after}
    return [case for case in CASES if case.name in wanted]
