"""glotta teaches a language model your language. Each command is a function here."""

from importlib.metadata import version

from glotta.api.check import check
from glotta.api.export import ExportResult, export
from glotta.api.generate import generate
from glotta.api.import_rulm import import_rulm
from glotta.api.init import init
from glotta.api.tokenizer import tokenizer_stats, train_tokenizer
from glotta.api.train import TrainResult, train
from glotta.errors import GlottaError, UserError
from glotta.recipe import Recipe, load_recipe
from glotta.tokenizer.stats import TokenizerStats

__version__ = version("glotta")
__all__ = [
    "ExportResult",
    "GlottaError",
    "Recipe",
    "TokenizerStats",
    "TrainResult",
    "UserError",
    "check",
    "export",
    "generate",
    "import_rulm",
    "init",
    "load_recipe",
    "tokenizer_stats",
    "train",
    "train_tokenizer",
]
