"""The release. It is written here, and not read from the installed metadata, so that a bare checkout runs too."""

__version__ = "0.1.0"
