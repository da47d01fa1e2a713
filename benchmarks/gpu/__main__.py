"""Checks that glotta is right and fast on this machine's GPU. It needs no network and no data files."""

import argparse
import json
import signal
import sys
import time
from contextlib import closing
from pathlib import Path

from benchmarks.gpu import catalog, summary
from benchmarks.gpu.runner import NoGpu, run_cases


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    names = f"a group ({', '.join(catalog.GROUPS)}), or one case, such as chat/glotta (default: all)"
    parser.add_argument("--cases", nargs="+", metavar="CASE", help=names)
    parser.add_argument("--output", type=Path, required=True, metavar="FILE", help="gains a JSON line for each case")
    parser.add_argument("--rehearse", action="store_true", help="run the same cases at a tiny size on the CPU")
    args = parser.parse_args()
    try:
        cases = catalog.select(args.cases or catalog.GROUPS)
        output = args.output.open("a", encoding="utf-8")
    except LookupError as error:
        parser.error(str(error))
    except OSError as error:
        parser.error(f"{args.output} cannot be written: {error.strerror}. Give --output a file in a writable folder.")

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that gigabytes of weights are removed
    started, results = time.monotonic(), []
    with output, closing(run_cases(cases, rehearse=args.rehearse)) as running:
        try:
            for result in running:
                print(json.dumps(result), file=output, flush=True)
                print(summary.line(result), flush=True)
                results.append(result)
        except NoGpu as error:
            parser.exit(2, f"{error}\n")
    print(summary.closing(results, time.monotonic() - started))
    return 0 if all(result["ok"] for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
