"""Makes a saved model whole and alike for other programs, such as transformers 4 and vLLM, and uploads it."""

from glotta.portable.companions import carry_companions, carry_licence
from glotta.portable.transformers4 import make_config_portable
from glotta.portable.unloaded import report_unloaded
from glotta.portable.upload import Destination
from glotta.portable.vllm import advise_on_vllm

__all__ = [
    "Destination",
    "advise_on_vllm",
    "carry_companions",
    "carry_licence",
    "make_config_portable",
    "report_unloaded",
]
