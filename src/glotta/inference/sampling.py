"""How the next token is chosen."""

import math
from dataclasses import dataclass, replace
from typing import Any

from glotta.console import shown_number
from glotta.errors import UserError

_MOST_BEAMS = 1000


@dataclass(frozen=True)
class Sampling:
    """The settings of generation. The defaults are greedy."""

    max_new_tokens: int = 256
    temperature: float = 0.0  # 0 takes the likeliest token
    top_p: float = 1.0
    seed: int = 0
    top_k: int = 0  # 0 sets no limit
    repetition_penalty: float = 1.0
    beams: int = 1  # above 1, that many answers are followed at once, and the likeliest is taken

    def __post_init__(self) -> None:
        ranges = {
            "max_new_tokens": (self.max_new_tokens >= 1, "at least 1"),
            "temperature": (0 <= self.temperature < math.inf, "at least 0"),
            "top_p": (0 < self.top_p <= 1, "above 0 and at most 1"),
            "top_k": (self.top_k >= 0, "at least 0"),
            "repetition_penalty": (0 < self.repetition_penalty < math.inf, "above 0"),
            "beams": (1 <= self.beams <= _MOST_BEAMS, f"at least 1 and at most {_MOST_BEAMS:,}"),
        }
        for name, (is_within, allowed) in ranges.items():
            if not is_within:
                problem = f"{name} is {shown_number(getattr(self, name))}."
                raise UserError(problem, f"Give a number that is {allowed}.")
        for name, is_set in {"temperature": self.temperature, "top_p": self.top_p < 1, "top_k": self.top_k}.items():
            if is_set and self.beams > 1:
                raise UserError(f"{name} is for sampling, and a beam search does not sample.", "Remove it, or beams.")
        if not self.temperature and (self.top_p < 1 or self.top_k):
            name = "top_k" if self.top_k else "top_p"
            raise UserError(f"{name} has no effect at a temperature of 0.", "Set a temperature too.")

    def reseeded(self, number: int) -> "Sampling":
        """A copy with the seed offset by `number`, so that several draws get different random numbers."""
        return replace(self, seed=self.seed + number)

    def options(self) -> dict[str, Any]:
        """The settings as keyword arguments for transformers' `generate`."""
        random = {"temperature": float(self.temperature), "top_p": self.top_p, "top_k": self.top_k}
        always = {"do_sample": self.temperature > 0, "repetition_penalty": float(self.repetition_penalty)}
        return always | random if self.temperature else always
