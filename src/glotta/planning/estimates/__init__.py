"""Estimates of memory and time, from a model's shape and a sample of its batches."""
