"""Benchmarks of `glotta prepare`: `faults` for what it removes and keeps, and `scale` for its time and memory."""
