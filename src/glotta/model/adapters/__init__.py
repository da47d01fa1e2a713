"""peft adapters: new LoRA ones, and stored ones from anywhere, which give peft's own logits or are refused."""
