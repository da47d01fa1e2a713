"""What `glotta adapt` stores: its folder, and its comparison of the base with the result."""
