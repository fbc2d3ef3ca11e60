"""Opens a user's file, or standard input for `-`, as bytes or text no larger than a stated limit.

A regular file past the limit is refused before a byte is read; a pipe is refused as soon as it passes it.
"""

import io
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, TextIO

from bulkhead.errors import BulkheadError

MIB = 2**20


def display_name(path: Path | str) -> str:
    return "standard input" if str(path) == "-" else str(path)


def too_large(name: str, limit: int) -> BulkheadError:
    size = f"{limit // MIB} MiB" if limit % MIB == 0 else f"{limit} bytes"
    return BulkheadError(f"{name} is larger than the limit of {size}. Pass a part of it.")


class _Limited(io.RawIOBase):
    """A stream that fails once it has given more than `limit` bytes."""

    def __init__(self, stream: IO[bytes], name: str, limit: int) -> None:
        self._stream, self._name, self._limit, self._seen = stream, name, limit, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            chunk = self._stream.read(len(buffer))
        except BulkheadError:
            raise
        except Exception as error:  # The decompressors' errors share no narrower base.
            raise BulkheadError(f"cannot read {self._name}: {error}.") from None
        self._seen += len(chunk)
        if self._seen > self._limit:
            raise too_large(self._name, self._limit)
        buffer[: len(chunk)] = chunk
        return len(chunk)


def limited(stream: IO[bytes], name: str, limit: int) -> io.BufferedReader:
    return io.BufferedReader(_Limited(stream, name, limit), 2**16)


@contextmanager
def open_bytes(path: Path | str, limit: int) -> Iterator[io.BufferedReader]:
    name = display_name(path)
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else Path(path).open("rb") as stream:
            if str(path) != "-" and os.fstat(stream.fileno()).st_size > limit:
                raise too_large(name, limit)
            yield limited(stream, name, limit)
    except OSError as error:
        raise BulkheadError(f"cannot read {name}: {error.strerror or error}.") from None
    except UnicodeError:
        raise BulkheadError(f'{name} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, "CSV UTF-8").') from None


def decoded(stream: io.BufferedReader) -> TextIO:
    """UTF-8, or the UTF-16 that a byte order mark announces, as Grafana and PowerShell write it."""
    return io.TextIOWrapper(stream, encoding=json.detect_encoding(stream.peek(4)))


@contextmanager
def open_text(path: Path | str, limit: int) -> Iterator[TextIO]:
    with open_bytes(path, limit) as stream:
        yield decoded(stream)
