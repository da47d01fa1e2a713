"""Generation and chat. The modules named in `__all__` load PyTorch."""

from glotta.inference.sampling import Sampling

__all__ = ["Sampling", "answering", "chat", "generation", "language_model", "streaming"]
