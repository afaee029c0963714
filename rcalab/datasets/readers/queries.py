"""Runs DuckDB queries on a user's file."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from rcalab.errors import InputError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MAX_ERROR_LINE_LENGTH = 120


@contextmanager
def connect_database(remedy: str) -> Iterator[DuckDBPyConnection]:
    """Yield an in-memory database. Its errors become an InputError with `remedy` and the start of their message."""
    import duckdb

    try:
        with TemporaryDirectory() as spill_directory:
            config = {"autoinstall_known_extensions": "false", "temp_directory": spill_directory}
            with duckdb.connect(config=dict(config)) as connection:
                connection.execute("set enable_progress_bar = false")
                yield connection
    except duckdb.Error as error:
        # The path is that of a temporary copy, and the later lines suggest DuckDB options that a user cannot set.
        lines = re.sub(r'(?<=file) "[^"]*"', "", str(error)).splitlines()[:3]
        cause = " ".join(line[:MAX_ERROR_LINE_LENGTH] for line in lines).strip()
        raise InputError(f"cannot be read. {remedy} DuckDB reports: {cause}") from None
