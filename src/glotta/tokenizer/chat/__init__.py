"""Chat templates, and finding the assistant's answers in their output."""
