"""Documents and conversations to token ids, a batch at a time."""
