"""The embedding rows of new and replaced tokens: starting values, calibration and damping."""

from glotta.vocabulary.calibration import calibrate_rows
from glotta.vocabulary.embeddings import (
    adopt_special_ids,
    adopt_vocabulary,
    carry_embeddings,
    grow_embeddings,
    never_trained,
    per_layer_tables,
    placeholders_of,
    resize_embeddings,
)
from glotta.vocabulary.new_rows import (
    CHANGE,
    damping_of,
    fit_damping,
    set_damping,
    train_rows_apart,
    with_rows_in_place,
)

__all__ = [
    "CHANGE",
    "adopt_special_ids",
    "adopt_vocabulary",
    "calibrate_rows",
    "carry_embeddings",
    "damping_of",
    "fit_damping",
    "grow_embeddings",
    "never_trained",
    "per_layer_tables",
    "placeholders_of",
    "resize_embeddings",
    "set_damping",
    "train_rows_apart",
    "with_rows_in_place",
]
