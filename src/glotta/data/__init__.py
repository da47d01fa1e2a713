"""From records to batches: examples, the token store, the order in which it is read, and micro-batches."""
