"""Turns rows into records: the keys of a row decide which document, conversation or pair it is."""
