"""Which examples make up each step, and how they are cut into micro-batches."""
