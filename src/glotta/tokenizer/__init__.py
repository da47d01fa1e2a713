"""Tokenizers and chat templates: from text and conversations to token ids."""
