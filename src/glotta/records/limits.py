"""The most that one record may hold. Each limit is far above real data, and is there to fail before memory does."""

MAX_RECORD_CHARACTERS = 64_000_000
MAX_DEPTH = 100
MAX_WORKBOOK_BYTES = 500_000_000  # unpacked; all of a workbook's text is held in memory


def too_long(what: str, unit: str = "characters") -> str:
    return f"the {what} is longer than the limit of {MAX_RECORD_CHARACTERS:,} {unit}"
