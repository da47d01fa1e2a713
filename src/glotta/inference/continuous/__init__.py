"""Continuous batching: a prompt takes the place of each answer that ends."""
