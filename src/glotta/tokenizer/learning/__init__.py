"""Training a new tokenizer, or extending a BPE with more tokens."""
