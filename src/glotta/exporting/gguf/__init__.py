"""Export to GGUF, the single-file format of llama.cpp and Ollama."""
