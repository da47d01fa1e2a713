"""Side-by-side benchmarks. Each is a module: `python -m benchmarks.speed`."""
