"""Prepares a clean corpus from raw documents. Only `pipeline` and what it imports need the `prepare` extra."""

from glotta.corpus.request import Request
from glotta.corpus.steps import Step, steps_named
from glotta.corpus.summary import CorpusSummary

__all__ = ["CorpusSummary", "Request", "Step", "pipeline", "steps_named"]
