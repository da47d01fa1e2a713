"""Reads the records that a model is tested on, with one module for each kind."""
