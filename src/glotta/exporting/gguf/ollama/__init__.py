"""Ollama's Modelfile. Ollama takes templates in Go's syntax, so one is derived from what the Jinja one renders."""
