"""The results, for a person to read."""

from benchmarks.gpu.bench import GB, Figures
from benchmarks.harness import markdown

_HEADLINES = {
    "description": "{}",
    "gradient_error": "gradient error {:.2g}",
    "gradient_limit": "limit {:.2g}",
    "tokens_per_second": "{:,.0f} tokens/s",
    "device_busy": "GPU busy {:.0%}",
    "estimate_error": "memory estimate {:+.1%}",
    "speed_up": "{:.2f} times the peer's speed",
    "skipped": "{}",
}


def line(result: Figures) -> str:
    status = "skipped" if "skipped" in result else "ok" if result["ok"] else "FAILED"
    figures = {key: value for key, value in result.items() if key in _HEADLINES and value not in ("nan", "inf")}
    notes = [*(_HEADLINES[key].format(value) for key, value in figures.items()), *result.get("faults", [])]
    notes += result.get("error", "").splitlines()[-2:]
    return f"{status:8}{result['case']:32}{result['seconds']:4.0f} s  {'; '.join(notes)}".rstrip()


def closing(results: list[Figures], seconds: float) -> str:
    failed = [result for result in results if not result["ok"]]
    skipped = sum("skipped" in result for result in results)
    count = f"{len(results) - len(failed) - skipped} ok, {len(failed)} failed, {skipped} skipped, in {seconds:.0f} s."
    verdicts = [_verdict(result) for result in results if "contenders" in result]
    return "\n\n".join(["", *verdicts, "\n".join([*map(line, failed), count])])


def _verdict(result: Figures) -> str:
    rows = [
        {
            "case": name,
            "tokens/s": f"{figures['tokens_per_second']:,.0f}",
            "peak memory": f"{figures['peak_memory_bytes'] / GB:.1f} GB",
            f"share of the {result['peak_source']} peak": f"{figures['share_of_peak']:.1%}",
        }
        for name, figures in result["contenders"].items()
    ]
    targets = [f"{'Met' if is_met else 'Missed'}: {target}." for target, is_met in result["targets"].items()]
    return "\n".join([markdown(rows), *targets])
