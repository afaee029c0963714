"""Access to a file of JSON: one document, an array, several documents, or JSON Lines."""

import glob
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import orjson
import polars as pl
from pydantic_core import from_json

from rcalab.datasets.readers.queries import connect_database
from rcalab.errors import InputError
from rcalab.telemetry.ingest.source import HEADER_SYNONYMS
from rcalab.telemetry.ingest.values import build_source_frame

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MAX_DOCUMENT_BYTES = 256_000_000
MAX_LINE_BYTES = 32_000_000  # Applies to each document of a file that is larger than MAX_DOCUMENT_BYTES.
MAX_RECORD_CELLS = 1_000_000_000
MAX_FLATTENED_DEPTH = 3
MAX_FLATTENED_KEYS = 100
# Objects under these keys stay text. In Elastic Common Schema, `log` is an object that has the level.
_TEXT_KEYS = {*HEADER_SYNONYMS["message"], "description", "labels"} - {"log"}
_LIST_DOCUMENTS_MACRO = """
    create macro list_documents(node) as if(left(node, 1) = '[', json_extract(node, '$[*]'), [node::json])
"""
_REMEDY = (
    f"It must be complete JSON of at most {MAX_DOCUMENT_BYTES:,} bytes, or have one JSON object of at most "
    f"{MAX_LINE_BYTES:,} bytes on each line."
)

type JsonLayout = Literal["newline_delimited", "unstructured", "array"]


def detect_json_layout(head: str) -> tuple[JsonLayout, dict[str, Any]] | None:
    """Return the layout and the first object of a file that starts with `head`, or None if it is not JSON.

    The object lacks whatever lies beyond `head`.
    """
    lines = [stripped for line in head.split("\n") if (stripped := line.strip())]
    object_lines = [line for line in lines if line.startswith("{") and line.endswith("}")]
    layout: JsonLayout
    if re.match(r"\s*\[[\s\[]*[{\]]", head):
        layout, texts = "array", [head]
    elif re.match(r"\s*\{", head) and len(lines) > 1 and lines[0] not in object_lines[:1] and _parse_start(head):
        layout, texts = "unstructured", [head]
    elif re.match(r'\s*\{\s*["}]', head) or 2 * len(object_lines) >= len(lines) > 0:
        layout, texts = "newline_delimited", [line for line in lines if line.startswith("{")]
    else:
        return None
    return layout, next(filter(None, map(_parse_start, texts)), {})


def _parse_start(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        value = from_json(text, allow_partial=True)
        while isinstance(value, list) and value:
            value = value[0]
        if isinstance(value, dict):
            return value
    return {}


@dataclass
class JsonFile:
    """A database whose table `documents` has a row for each line, document or element of the top-level array."""

    connection: DuckDBPyConnection
    invalid_count: int = 0  # The documents that are not valid JSON of the expected structure.

    def run_query(self, query: str) -> pl.DataFrame:
        return pl.DataFrame(self.connection.sql(query).to_arrow_table())


@contextmanager
def open_json_file(path: Path, layout: JsonLayout, structure: Mapping[str, Any] | None = None) -> Iterator[JsonFile]:
    """Load the UTF-8 file at `path`. The columns of `documents` are the keys of `structure`, or else only `json`.

    `structure` has the form of the JSON to read, with a DuckDB type in the place of each value.
    """
    file_size = path.stat().st_size
    max_object_bytes = MAX_LINE_BYTES if file_size > MAX_DOCUMENT_BYTES else file_size + 1
    options = f"""
        $path, format = '{layout}', ignore_errors = {layout == "newline_delimited"}, hive_partitioning = false,
        compression = 'uncompressed', maximum_object_size = {max_object_bytes}
    """
    parameters: dict[str, object] = {"path": glob.escape(str(path))}
    if structure is None:
        scan = f"read_json_objects({options})"
        is_invalid = "json is null or left(json, 1) not in ('{', '[')"
    else:
        scan = f"read_json({options}, records = true, columns = $columns)"
        parameters["columns"] = {key: _format_type(value) for key, value in structure.items()}
        is_invalid = " and ".join(f'"{key}" is null' for key in structure)
    with connect_database(_REMEDY) as connection:
        connection.execute(_LIST_DOCUMENTS_MACRO)
        connection.execute(f"create table documents as from {scan}", parameters)
        [(invalid_count,)] = connection.execute(f"delete from documents where {is_invalid}").fetchall()
        yield JsonFile(connection, invalid_count)


def _format_type(structure: Any) -> str:
    if isinstance(structure, list):
        return f"{_format_type(structure[0])}[]"
    if isinstance(structure, dict):
        return f"STRUCT({', '.join(f'"{key}" {_format_type(value)}' for key, value in structure.items())})"
    return str(structure)


def build_cast(expression: str, structure: object) -> str:
    """Return the SQL that converts the JSON `expression` to `structure`, with nulls for what does not match."""
    return f"from_json({expression}, '{orjson.dumps(structure).decode()}')"


def read_records(file: JsonFile) -> pl.DataFrame:
    """Return a row of text for each object. The keys of nested objects become columns such as `service.name`."""
    documents = file.run_query("select json::varchar from documents").to_series()
    return build_source_frame(_flatten_objects(file, documents, "", depth=1))


def _flatten_objects(file: JsonFile, objects: pl.Series, prefix: str, depth: int) -> list[tuple[str, pl.Series]]:
    file.connection.register("objects", objects.to_frame("json").with_row_index().to_arrow())
    cells = file.run_query("""
        select index, unnest(json_keys(json)) as key, unnest(json ->> '$.*') as value from objects where json ^@ '{'
    """)
    key_count = cells["key"].n_unique()
    if prefix and not 0 < key_count <= MAX_FLATTENED_KEYS:
        return [(prefix.removesuffix("."), objects)]
    if key_count * len(objects) > MAX_RECORD_CELLS:
        raise InputError(f"contains more than {MAX_RECORD_CELLS:,} cells. Keep only the time around the alert.")
    columns = []
    for (key,), group in cells.partition_by("key", as_dict=True).items():
        column = objects.clear(len(objects)).scatter(group["index"], group["value"])
        is_nested = depth < MAX_FLATTENED_DEPTH and key not in _TEXT_KEYS and _has_only_objects(file, column)
        if is_nested:
            columns += _flatten_objects(file, column, f"{prefix}{key}.", depth + 1)
        else:
            columns.append((f"{prefix}{key}", column))
    return columns


def _has_only_objects(file: JsonFile, column: pl.Series) -> bool:
    if not column.count() or not column.str.starts_with("{").all():
        return False
    file.connection.register("cells", column.to_frame("cell").to_arrow())
    return bool(file.run_query("select bool_and(json_valid(cell)) from cells").item())
