"""Shapes for models from scratch. A name gives the parameters of a Llama of that shape, without its embeddings."""

from typing import NamedTuple


class Size(NamedTuple):
    hidden: int
    layers: int
    heads: int
    key_value_heads: int
    ffn: int
    tied: bool


SIZES = {
    "3m": Size(256, 4, 4, 4, 704, tied=True),
    "10m": Size(384, 6, 6, 6, 1024, tied=True),
    "30m": Size(512, 10, 8, 4, 1408, tied=True),
    "125m": Size(768, 20, 12, 4, 2048, tied=True),
    "350m": Size(1024, 30, 16, 8, 2816, tied=True),
    "1b": Size(2048, 22, 32, 4, 5632, tied=False),
    "3b": Size(3072, 28, 24, 8, 8192, tied=False),
    "6b": Size(4096, 28, 32, 2, 13696, tied=False),
}
