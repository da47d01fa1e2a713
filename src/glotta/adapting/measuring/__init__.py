"""The before and after of an adaptation. All but `english` and `tests` load PyTorch."""
