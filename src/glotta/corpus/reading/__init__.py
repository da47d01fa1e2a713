"""Reads files of any known format as documents. Web and wiki pages keep their markup, which a later stage removes."""
