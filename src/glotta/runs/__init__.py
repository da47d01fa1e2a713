"""What lies on disk: run folders, checkpoint manifests, and the models that arguments point to."""
