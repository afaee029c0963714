"""Atomic writes, versioned JSON, file locks and content hashes."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import orjson
from filelock import BaseFileLock, FileLock
from pydantic import BaseModel

from rcalab.errors import InputError

PACKAGE_DIRECTORY = Path(__file__).parent
DAMAGED_FILE_ERRORS = (ValueError, LookupError, TypeError, AttributeError)  # From parsing data of the wrong shape.


def project_root() -> Path:
    """Return the base of relative paths: the nearest directory at or above the working one that has `params/`."""
    working_directory = Path.cwd()
    for directory in (working_directory, *working_directory.parents):
        if (directory / "params").is_dir():
            return directory
    return working_directory


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block exits without an exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def is_writable(path: Path) -> bool:
    """Return whether `path` can be written or, if it does not exist, created."""
    existing_path = next(candidate for candidate in (path, *path.parents) if candidate.exists())
    return os.access(existing_path, os.W_OK)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8 with LF line endings, unless it has that content already."""
    if path.is_file() and path.read_bytes() == text.encode():
        return
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, data: object) -> None:
    write_text(path, orjson.dumps(data, default=str, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE).decode())


def read_versioned_json(
    path: Path, supported_version: int, remedy: str = "Restore it from a backup."
) -> dict[str, Any]:
    """Parse a JSON file that rcalab stored. Raises InputError if its format is newer than `supported_version`."""
    try:
        data: dict[str, Any] = orjson.loads(path.read_text(encoding="utf-8-sig"))
        stored_version = int(data["version"])
    except (OSError, *DAMAGED_FILE_ERRORS) as error:
        raise InputError(f"{path}: cannot be read as a file that rcalab wrote ({error}). {remedy}") from None
    check_format_version(path, stored_version, supported_version)
    return data


def check_format_version(path: Path, stored_version: int, supported_version: int) -> None:
    if stored_version > supported_version:
        raise InputError(
            f"{path}: has format {stored_version}, and this rcalab reads up to {supported_version}. Upgrade rcalab."
        )


def encode_json(value: Any) -> str:
    """Serialize `value` as one line of JSON. It may contain pydantic models, sets and NumPy values."""
    options = orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY
    return orjson.dumps(value, default=_convert_unsupported_type, option=options).decode()


def to_json_data(value: Any) -> Any:
    """Return a copy of `value` that consists of JSON types only."""
    return orjson.loads(encode_json(value))


def _convert_unsupported_type(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump()
    if isinstance(value, set | frozenset):
        return sorted(value)
    return str(value)


def create_file_lock(path: Path, blocking: bool = True) -> BaseFileLock:
    """Return an operating system lock on `path`, which is released when its process terminates."""
    return FileLock(path, blocking=blocking, fallback_to_soft=False)


def fingerprint(value: object, length: int = 16) -> str:
    """Return `length` hex digits of a hash of JSON data. It is portable, and ignores the order of keys."""
    return hashlib.sha256(orjson.dumps(value, default=str, option=orjson.OPT_SORT_KEYS)).hexdigest()[:length]


def hash_file(path: Path) -> str:
    """Return a hash of the text file at `path` that is the same for LF and CRLF line endings."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]


@cache
def hash_source_files(*packages: str) -> dict[str, str]:
    """Return the hash of each Python file in these subpackages of rcalab, by relative path."""
    paths = sorted(path for package in packages for path in (PACKAGE_DIRECTORY / package).rglob("*.py"))
    return {
        path.relative_to(PACKAGE_DIRECTORY).as_posix(): hash_file(path)
        for path in paths
        if ".ipynb_checkpoints" not in path.parts
    }
