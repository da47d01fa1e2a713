"""A folder for transformers and vLLM."""
