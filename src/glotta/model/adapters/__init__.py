"""Stored peft adapters, made by glotta or elsewhere: each gives peft's own logits, or is refused."""
