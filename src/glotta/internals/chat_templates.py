"""transformers' compiled chat templates."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any


@lru_cache
def renderer_of(template: str) -> Callable[..., str]:
    """Renders the template with the given variables, which `apply_chat_template` would first convert and copy."""
    from transformers.utils.chat_template_utils import _compile_jinja_template

    compiled = _compile_jinja_template(template)
    defaults = dict(compiled.globals)

    def render(**variables: Any) -> str:
        return "".join(compiled.root_render_func(compiled.new_context(defaults | variables, shared=True)))

    return render
