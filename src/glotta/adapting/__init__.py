"""`glotta adapt`: its plan, its stages and their chain. The modules named in `__all__` load PyTorch."""

from glotta.adapting.measuring.tests import TestNames, open_tests
from glotta.adapting.request import Request

__all__ = ["Request", "TestNames", "adaptation", "extending", "measuring", "open_tests"]
