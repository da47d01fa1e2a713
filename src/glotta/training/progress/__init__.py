"""What a run records as it goes: metrics, trackers and the inputs of its report."""
