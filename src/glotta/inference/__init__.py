"""Generation and chat. The modules named in `__all__` load PyTorch."""

from glotta.inference.answer_file import AnswerFile
from glotta.inference.answer_formats import json_line
from glotta.inference.sampling import Sampling

__all__ = ["AnswerFile", "Sampling", "answering", "chat", "generation", "json_line", "language_model", "streaming"]
