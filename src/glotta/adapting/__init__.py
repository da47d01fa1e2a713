"""`glotta adapt`: its plan, its stages and their chain. The modules named in `__all__` load PyTorch."""

from glotta.adapting.request import Request
from glotta.adapting.testing import TestNames, open_tests

__all__ = ["Request", "TestNames", "adaptation", "extending", "measuring", "open_tests"]
