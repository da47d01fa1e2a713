"""Resolves a recipe, its data and the hardware into a job, without loading weights."""

from glotta.planning.defaults import NEW_TOKEN_RATE
from glotta.planning.estimates.duration import operations_per_second, step_operations
from glotta.planning.estimates.layer_costs import costs_of
from glotta.planning.estimates.memory import Footprint
from glotta.planning.estimates.workload import Load, load_of
from glotta.planning.plan import Plan, make_plan
from glotta.planning.preview import Preview, Sample, Spans, preview_of, sample_of

__all__ = [
    "NEW_TOKEN_RATE",
    "Footprint",
    "Load",
    "Plan",
    "Preview",
    "Sample",
    "Spans",
    "costs_of",
    "load_of",
    "make_plan",
    "operations_per_second",
    "preview_of",
    "sample_of",
    "step_operations",
]
