"""transformers' compiled chat templates."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any


def has_stock_renderer(tokenizer: Any) -> bool:
    """Whether the tokenizer's `apply_chat_template` is transformers' own, and compiles as `renderer_of` does."""
    from transformers.utils import chat_template_utils

    is_stock = tokenizer.apply_chat_template.__module__ == "transformers.tokenization_utils_base"
    return is_stock and hasattr(chat_template_utils, "_compile_jinja_template")


@lru_cache
def renderer_of(template: str) -> Callable[..., str]:
    """Renders the template with the given variables, which `apply_chat_template` would first convert and copy."""
    from transformers.utils.chat_template_utils import _compile_jinja_template

    compiled = _compile_jinja_template(template)
    defaults = dict(compiled.globals)

    def render(**variables: Any) -> str:
        return "".join(compiled.root_render_func(compiled.new_context(defaults | variables, shared=True)))

    return render
