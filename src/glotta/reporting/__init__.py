"""HTML reports and model cards, made from a run's folder alone."""

from glotta.reporting.card import ModelCard
from glotta.reporting.inputs import Answer, Answers, DataSummary, Exchange, ShownExample, SourceSummary
from glotta.reporting.page import write_report

__all__ = [
    "Answer",
    "Answers",
    "DataSummary",
    "Exchange",
    "ModelCard",
    "ShownExample",
    "SourceSummary",
    "write_report",
]
