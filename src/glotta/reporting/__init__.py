"""HTML reports and model cards, made from a run's folder alone."""

from glotta.reporting.card import model_card
from glotta.reporting.inputs import Answer, Answers, DataSummary, Exchange, ShownExample, SourceSummary
from glotta.reporting.page import write_report

__all__ = [
    "Answer",
    "Answers",
    "DataSummary",
    "Exchange",
    "ShownExample",
    "SourceSummary",
    "model_card",
    "write_report",
]
