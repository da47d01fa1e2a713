"""A checkpoint as a model. It is written out as the folder that its run would have left, had it ended at that step."""
