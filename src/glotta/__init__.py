"""glotta teaches a language model your language. Each command is a function here."""

from glotta.api.adapt import AdaptResult, adapt
from glotta.api.chat import chat
from glotta.api.check import check
from glotta.api.compare import compare
from glotta.api.evaluate import evaluate
from glotta.api.export import ExportResult, export
from glotta.api.generate import generate, generate_file
from glotta.api.import_rulm import import_rulm
from glotta.api.init import init
from glotta.api.prepare import PrepareResult, prepare
from glotta.api.report import report
from glotta.api.tokenizer import extend_tokenizer, tokenizer_stats, train_tokenizer
from glotta.api.train import TrainResult, train
from glotta.errors import GlottaError, UserError
from glotta.evaluation import Evaluation, TokenizerStats
from glotta.recipe import Recipe, load_recipe
from glotta.version import __version__

__all__ = [
    "AdaptResult",
    "Evaluation",
    "ExportResult",
    "GlottaError",
    "PrepareResult",
    "Recipe",
    "TokenizerStats",
    "TrainResult",
    "UserError",
    "__version__",
    "adapt",
    "chat",
    "check",
    "compare",
    "evaluate",
    "export",
    "extend_tokenizer",
    "generate",
    "generate_file",
    "import_rulm",
    "init",
    "load_recipe",
    "prepare",
    "report",
    "tokenizer_stats",
    "train",
    "train_tokenizer",
]
