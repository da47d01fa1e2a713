"""What the commands share: their scope, and opening and asking their models."""
