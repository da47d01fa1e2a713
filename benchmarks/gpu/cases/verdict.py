"""glotta beside the fastest of the peer's settings. Being slow is no fault: the targets are figures of their own."""

import numpy as np

from benchmarks.gpu.bench import Bench, Figures, Skipped, faults
from benchmarks.gpu.meter import WARM_UP

_SPEED_UP, _SHARE_OF_PEAK = 1.5, 0.45
_LOSS_TOLERANCE = 0.02


def judge(bench: Bench, job: str, ours: str, *peers: str) -> Figures:
    results = {case: bench.of(case).result() for case in (ours, *peers) if bench.of(case).result_path.exists()}
    timed = {case: result for case, result in results.items() if "tokens_per_second" in result}
    if ours not in timed or len(timed) < 2:
        raise Skipped("it needs the speed of glotta and of a peer")
    best = max(timed.keys() - {ours}, key=lambda case: timed[case]["tokens_per_second"])
    contenders = {
        case: {key: result[key] for key in ("tokens_per_second", "peak_memory_bytes")}
        | {"share_of_peak": result["tokens_per_second"] * timed[ours]["flops_per_token"] / bench.card.peak_flops}
        for case, result in timed.items()
    }
    speed_up, memory = (timed[ours][key] / timed[best][key] for key in ("tokens_per_second", "peak_memory_bytes"))
    share = contenders[ours]["share_of_peak"]
    targets = {
        "chat": {
            f"{_SPEED_UP} times the peer's best speed": speed_up >= _SPEED_UP,
            "no more memory than the peer": memory <= 1,
        },
        "pretraining": {f"{_SHARE_OF_PEAK:.0%} of the card's peak": share >= _SHARE_OF_PEAK},
    }
    losses = {case: np.array(result["losses"][:WARM_UP], float) for case, result in timed.items()}
    differs = {
        f"{case} has other losses": not np.allclose(losses[case], losses[ours], _LOSS_TOLERANCE) for case in timed
    }
    return {
        "best_peer": best,
        "speed_up": speed_up,
        "memory_ratio": memory,
        "share_of_peak": share,
        "peak_source": bench.card.peak_source,
        "targets": targets.get(job, {}),
        "contenders": contenders,
    } | faults(differs)
