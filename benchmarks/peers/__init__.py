"""The trainers that glotta is compared with. Each is a program that imports nothing from glotta."""
