"""Dynamic loss scaling, which keeps fp16 gradients from vanishing."""

from dataclasses import dataclass, field

INITIAL_SCALE = 2.0**14
_GROWTH_INTERVAL = 1000  # steps without an overflow after which the scale doubles


@dataclass
class LossScale:
    scale: float = field(default_factory=lambda: INITIAL_SCALE)
    good_steps: float = 0

    def lower(self) -> bool:
        """Halve the scale. Returns False if it is now too low to be the cause of an overflow."""
        self.scale, self.good_steps = self.scale / 2, 0
        return self.scale >= 2.0**-4

    def note_good_step(self) -> None:
        self.good_steps += 1
        if self.good_steps >= _GROWTH_INTERVAL:
            self.scale, self.good_steps = self.scale * 2, 0
