"""What the cases do. Each is a function of a `Bench` that returns its figures, and among them any `faults`."""
