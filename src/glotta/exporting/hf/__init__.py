"""Export to a Hugging Face model folder, for transformers and vLLM."""
