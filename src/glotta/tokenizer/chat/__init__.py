"""Chat templates, and where they put an answer."""
