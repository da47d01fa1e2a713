"""Tensors in, tensors out. Each fast kernel stands beside the plain twin that defines it."""
