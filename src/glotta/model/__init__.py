"""Models as transformers and peft make them, and the fast paths that glotta runs them on."""
