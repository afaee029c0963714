"""Decompression and decoding of the text files that users supply."""

import gzip
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import orjson
import polars as pl

from rcalab.errors import InputError

MAX_FILE_BYTES = 4_000_000_000
MAX_DECODED_BYTES = 100_000_000  # Larger files are streamed, and must be UTF-8.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # In order of preference.
_CHUNK_CHARACTERS = 1 << 24


def read_text(path: Path) -> str:
    """Return the text of the file at `path`, with LF line endings."""
    with translate_file_errors(path):
        return _decode_text(path.read_bytes())


def open_binary(path: Path) -> IO[bytes] | gzip.GzipFile:
    """Open `path`, decompressing it if its name ends in .gz."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise _build_size_error()
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


@contextmanager
def create_utf8_copy(path: Path) -> Iterator[Path]:
    """Yield the path of a temporary, decompressed copy of `path`, in UTF-8 and with LF line endings.

    DuckDB accepts mixed line endings only in a mode that silently loses cells.
    """
    with TemporaryDirectory() as temporary_directory:
        copy_path = Path(temporary_directory, "text")
        with open_binary(path) as source, copy_path.open("w", encoding="utf-8", newline="") as target:
            if len(content := source.read(MAX_DECODED_BYTES)) < MAX_DECODED_BYTES:
                target.write(_decode_text(content))
            else:
                source.seek(0)
                text = TextIOWrapper(source, encoding="utf-8-sig")
                while chunk := text.read(_CHUNK_CHARACTERS):
                    target.write(chunk)
                    if source.tell() > MAX_FILE_BYTES:
                        raise _build_size_error()
        del content
        yield copy_path


@contextmanager
def translate_file_errors(path: Path) -> Iterator[None]:
    """Re-raise the errors of reading `path` as an InputError that starts with `path`."""
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: a file above {MAX_DECODED_BYTES:,} bytes must be UTF-8. Convert it.") from None
    except RecursionError:
        raise InputError(f"{path}: has JSON that is nested too deeply.") from None
    except (InputError, orjson.JSONDecodeError, orjson.JSONEncodeError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{path}: {error}") from None


def _decode_text(content: bytes) -> str:
    from charset_normalizer import from_bytes

    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    # The library ranks by resemblance to prose, which can prefer Windows-1252 for a valid UTF-8 table of numbers.
    match = min(matches, key=lambda candidate: _ENCODINGS.index(candidate.encoding), default=None)
    if match is None:
        raise InputError("is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(match).replace("\r\n", "\n").replace("\r", "\n")


def _build_size_error() -> InputError:
    return InputError(f"larger than the limit of {MAX_FILE_BYTES:,} bytes. Keep only the time around the alert.")
