"""Splitting text into a training file and held-out passages, which neither tokenizer nor model learns from.

The passages are in the text's main language, and no stretch of them is left in the training file.
"""

from glotta.adapting.splitting.split import HeldOut, Split, passages_in, splits_in

__all__ = ["HeldOut", "Split", "passages_in", "splits_in"]
