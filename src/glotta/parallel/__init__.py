"""Devices, and the strategies that spread training over them."""
