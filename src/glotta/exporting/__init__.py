"""A trained model as files that other programs run, checked before they are called done."""
