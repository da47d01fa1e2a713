"""The one loop, and what it needs: a plan, an optimizer, a schedule, checkpoints and trackers."""
