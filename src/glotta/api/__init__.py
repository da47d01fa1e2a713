"""One module for each verb. `glotta` itself exports their functions."""
