"""Side-by-side benchmarks. Each job is a module: `python -m benchmarks.chat_lora`."""
