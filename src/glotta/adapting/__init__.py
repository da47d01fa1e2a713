"""The parts of a language adaptation: its data, its new tokens, its recipes and its measurements."""
