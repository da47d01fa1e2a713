"""The format of run folders and checkpoints, and what a MODEL argument points to."""

from glotta.runs.adaptations.folder import AdaptationFolder
from glotta.runs.adaptations.summary import Change, Figures, Sample, Scores, Summary, Tested
from glotta.runs.base_check import require_unchanged_base
from glotta.runs.checkpoints import (
    MANIFEST,
    DamagedCheckpoint,
    Position,
    SavedCheckpoint,
    describe_file,
    open_checkpoint,
    read_checkpoint,
    write_manifest,
)
from glotta.runs.corpus import CorpusFolder
from glotta.runs.folder import RunFolder
from glotta.runs.hub import remembering_answers
from glotta.runs.identity import Identity, open_choices
from glotta.runs.job import JobFolder
from glotta.runs.metrics import Metrics, MetricsFile
from glotta.runs.model_checks import local_model_files
from glotta.runs.models import ModelFiles, is_hub_id, is_interim, locate_folder, locate_model
from glotta.runs.provenance import Provenance, Quantized, kept_step
from glotta.runs.snapshots import LEGAL_FILES, opening

__all__ = [
    "LEGAL_FILES",
    "MANIFEST",
    "AdaptationFolder",
    "Change",
    "CorpusFolder",
    "DamagedCheckpoint",
    "Figures",
    "Identity",
    "JobFolder",
    "Metrics",
    "MetricsFile",
    "ModelFiles",
    "Position",
    "Provenance",
    "Quantized",
    "RunFolder",
    "Sample",
    "SavedCheckpoint",
    "Scores",
    "Summary",
    "Tested",
    "describe_file",
    "hub",
    "is_hub_id",
    "is_interim",
    "kept_step",
    "local_model_files",
    "locate_folder",
    "locate_model",
    "open_checkpoint",
    "open_choices",
    "opening",
    "read_checkpoint",
    "remembering_answers",
    "require_unchanged_base",
    "write_manifest",
]
