"""One file for llama.cpp and Ollama."""
