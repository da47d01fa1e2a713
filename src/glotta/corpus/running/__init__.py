"""Runs stages as datatrove pipelines: the files that they pass on, their accounts, and the executors."""
