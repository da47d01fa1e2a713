"""Files as streams of bytes, unpacked on the way. The content says whether a file is packed, whatever its name."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

import zstandard

from glotta.errors import UserError, first_line
from glotta.records.readers.files import DataFile

ARCHIVE_SUFFIXES = (".gz", ".zst", ".zstd")

_GZIP = b"\x1f\x8b"
_ZSTANDARD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")  # a frame of data, or one to skip
_ZSTANDARD_STEP = 1024  # its output cannot be capped, but this much input unpacks to 32 MB at most


@contextmanager
def open_bytes(file: DataFile) -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """The file's content, and the stored file beneath it, whose position tells how far reading has come."""
    again = "Download or pack it again."
    try:
        with file.path.open("rb") as stored:
            magic = stored.peek(4)[:4]
            if magic.startswith(_GZIP):
                yield cast(BinaryIO, gzip.GzipFile(fileobj=stored)), stored
            elif _ZSTANDARD.match(magic):
                yield io.BufferedReader(_Frames(stored), 1 << 16), stored
            elif len(magic) < 4 and file.path.suffix.lower() in ARCHIVE_SUFFIXES:
                raise EOFError
            else:
                yield stored, stored
    except EOFError:
        raise UserError(f"{file.name}: the archive is cut short.", f"{again}") from None
    except (gzip.BadGzipFile, zlib.error, zstandard.ZstdError) as error:
        raise UserError(f"{file.name}: the archive is damaged: {first_line(error)}.", f"{again}") from None
    except OSError as error:
        raise UserError(f"{file.name}: {error.strerror}.", "Check that the file can be read.") from None


class _Frames(io.RawIOBase):
    """Zstandard frames, one after another. The library's own reader takes a cut-off frame for the end of the data."""

    def __init__(self, stored: BinaryIO) -> None:
        self._blocks, self._block = self._unpack(stored), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._block = self._block or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(self._block))
        buffer[:size], self._block = self._block[:size], self._block[size:]
        return size

    @staticmethod
    def _unpack(stored: BinaryIO) -> Iterator[bytes]:
        decompressor = zstandard.ZstdDecompressor(max_window_size=1 << 31)  # large dumps are packed with --long=31
        frame, left_over = None, b""
        while packed := left_over or stored.read(_ZSTANDARD_STEP):
            frame, left_over = frame or decompressor.decompressobj(), b""
            if block := frame.decompress(packed):
                yield block
            if frame.eof:
                left_over, frame = frame.unused_data, None
        if frame:
            raise EOFError
