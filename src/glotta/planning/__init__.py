"""Resolves a recipe, its data and the hardware into a job, without loading weights."""

from glotta.planning.calendar import Calendar
from glotta.planning.defaults import NEW_TOKEN_RATE, Choices
from glotta.planning.estimates.duration import operations_per_second, step_operations
from glotta.planning.estimates.layer_costs import ModelCosts
from glotta.planning.estimates.workload import load_of
from glotta.planning.inputs import InputReader, Inputs
from glotta.planning.job import Job, Plan
from glotta.planning.model_spec import ModelSource
from glotta.planning.plan import make_plan, open_inputs
from glotta.planning.preview import Preview, Sample, Spans, preview_of, sample_of
from glotta.planning.savings import require_room, ways_to_save_memory

__all__ = [
    "NEW_TOKEN_RATE",
    "Calendar",
    "Choices",
    "InputReader",
    "Inputs",
    "Job",
    "ModelCosts",
    "ModelSource",
    "Plan",
    "Preview",
    "Sample",
    "Spans",
    "load_of",
    "make_plan",
    "open_inputs",
    "operations_per_second",
    "preview_of",
    "require_room",
    "sample_of",
    "step_operations",
    "ways_to_save_memory",
]
