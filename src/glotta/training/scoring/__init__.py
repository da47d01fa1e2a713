"""The passes that take no gradients: validation, an objective's preparation, and the recipe's `eval`."""
