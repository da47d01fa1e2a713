"""HTML reports and model cards, made from a run's folder alone, and the page of a blind vote."""

from glotta.reporting.card import ModelCard
from glotta.reporting.comparison import SideBySide, models_to_ask
from glotta.reporting.inputs import Answer, Answers, DataSummary, Exchange, ShownExample, SourceSummary
from glotta.reporting.page import require_page_path, write_corpus_report, write_report
from glotta.reporting.vote import write_vote

__all__ = [
    "Answer",
    "Answers",
    "DataSummary",
    "Exchange",
    "ModelCard",
    "ShownExample",
    "SideBySide",
    "SourceSummary",
    "models_to_ask",
    "require_page_path",
    "write_corpus_report",
    "write_report",
    "write_vote",
]
