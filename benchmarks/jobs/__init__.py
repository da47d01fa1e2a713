"""The jobs that `benchmarks.speed` times. Each prints its tables, and returns how it stands against its targets."""
