"""The result of evaluating one model."""

import math
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Evaluation:
    """One model's scores. What was not measured is None."""

    model: str
    loss: float | None = None  # nats for each target token
    perplexity: float | None = None
    bits_per_byte: float | None = None
    accuracy: float | None = None
    examples: int | None = None  # records that were scored
    tokens: int | None = None
    bytes: int | None = None
    lost_bytes: int | None = None  # that the tokenizer has no token for
    truncated: int | None = None  # windows, conversations or sentences that exceed the context
    dropped: int | None = None  # records that gave no score
    harness: dict[str, dict[str, float]] | None = None  # by task and metric
    step: int | None = None  # of a checkpoint from before its run's end

    def to_json(self) -> dict[str, Any]:
        return {key: _finite(value) for key, value in asdict(self).items() if value is not None}


def _finite(value: Any) -> Any:
    """`value` with infinity and NaN replaced by None, since JSON cannot write them."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
