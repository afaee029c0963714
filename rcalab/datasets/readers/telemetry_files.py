"""Lists the files of an incident's directory, and reads each as source tables, whatever its name."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

import polars as pl

from rcalab.datasets.readers import exports, json_files, table_files, text_files
from rcalab.datasets.readers.exports import log_lines
from rcalab.datasets.readers.exports.context import ExportContext, Tables
from rcalab.errors import InputError
from rcalab.telemetry.ingest.report import IngestReport
from rcalab.telemetry.ingest.settings import IngestSettings
from rcalab.telemetry.ingest.source import HEADER_SYNONYMS, SourceTable
from rcalab.telemetry.ingest.spans import find_duration_column
from rcalab.telemetry.ingest.values import build_source_frame

MAX_FILE_COUNT = 2000
HEAD_BYTES = 262_144
# Hidden files, READMEs, images, what operating systems and Excel leave behind, and rcalab's own output directory.
_SKIPPED_NAME_PATTERN = re.compile(
    r"\..*|readme.*|.*\.(png|jpe?g|gif|svg|webp|bmp|tiff?|heic)|~\$.*|thumbs\.db|desktop\.ini|__macosx|.*:zone\.identifier|outputs"
)
_INVALID_JSON_MESSAGE = "is not valid JSON, or is nested more than 200 levels deep. Export it again."
_TABLE_NAMES = {"metrics": "metrics", "logs": "logs", "traces": "traces", "spans": "traces", "changes": "changes"}
# Removed from a file's name in this order, which leaves its title.
_NAME_NOISE_PATTERNS = (
    r"(\.(csv|tsv|txt|log|jsonl?|ndjson|parquet|xls[xm]|gz|\d+))+$",
    r"( ?\(\d+\)|[- ]+copy( \d+)?)+$",
    r"(-data(-as-\w+)?)?[-_ ]\d{4}-\d\d-\d\d.*$",  # Grafana and other exporters append the date.
    r"(^|[-_. ])(metrics|logs?|traces|spans|export|explore|data|query|results?|sheet\d*)([-_. ]\d+$)?(?=$|[-_. ])",
    r"^[-_. ]+|^[-_. \d]+$",
)


def list_files(directory: Path, ignore_patterns: Collection[str]) -> list[Path]:
    """Return the files in `directory` and its subdirectories, except the skipped and ignored ones."""
    paths: list[Path] = []

    def is_listed(path: Path) -> bool:
        is_skipped = _SKIPPED_NAME_PATTERN.fullmatch(path.name.lower())
        return not is_skipped and not is_ignored(path.relative_to(directory).as_posix(), ignore_patterns)

    def raise_error(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}. Specify a readable directory.")

    for parent, directory_names, file_names in directory.walk(on_error=raise_error):
        directory_names[:] = [name for name in directory_names if is_listed(parent / name)]
        paths += filter(is_listed, (parent / name for name in file_names))
        if len(paths) > MAX_FILE_COUNT:
            raise InputError(
                f"{directory}: contains more than {MAX_FILE_COUNT:,} files. Specify one incident's directory."
            )
    return sorted(paths, key=lambda path: (path.parent, path.stem, path.name))


def is_ignored(file_name: str, patterns: Collection[str]) -> bool:
    names = (file_name.lower(), file_name.lower().rpartition("/")[2])
    patterns = [pattern.lower().rstrip("/") for pattern in patterns]
    return any(name == pattern or fnmatchcase(name, pattern) for name in names for pattern in patterns)


def read_sources(path: Path, file_name: str, settings: IngestSettings, report: IngestReport) -> list[SourceTable]:
    """Return the tables in the file at `path`. `file_name` is its path within the incident's directory."""
    template = SourceTable(
        name=str(path),
        table=pl.DataFrame(),
        file_name=file_name,
        title=_extract_title(path.name),
        explicit_decimal_mark=settings.decimal,
        explicit_headers=settings.columns or {},
    )
    try:
        with text_files.translate_file_errors(path):
            sources = _FileReader(path, template, report).read_sources()
            return [_classify_source(source) for source in sources if not is_ignored(source.file_name, settings.ignore)]
    except InputError as error:
        raise InputError(f"{error} To skip the file, add `ignore: [{file_name!r}]` to incident.yaml.") from None


class _FileReader:
    def __init__(self, path: Path, template: SourceTable, report: IngestReport) -> None:
        self._path = path
        self._template = template
        self._report = report
        explicit_headers = template.explicit_headers
        self._time_headers = [*HEADER_SYNONYMS["time"], explicit_headers.get("time", "time")]
        self._context = ExportContext(
            file_name=template.file_name,
            title=template.title,
            service_label=explicit_headers.get("service"),
            report=report,
        )

    def read_sources(self) -> list[SourceTable]:
        path = self._path
        if not path.is_file():
            raise InputError("is not a regular file.")
        with text_files.open_binary(path) as file:
            start = file.read(HEAD_BYTES)
        if start.startswith(b"PAR1") or path.suffix.lower() == ".parquet":
            return [replace(self._template, table=table_files.read_parquet(path))]
        if path.suffix.lower() in table_files.WORKBOOK_SUFFIXES:
            return self._select_sheets(list(self._read_sheets()))
        exports.reject_unsupported_file(start)
        if path.stat().st_size >= text_files.MAX_DECODED_BYTES and start.startswith(b"{") and path.suffix != ".gz":
            return self._read_text(path)  # A copy would take as long as parsing it.
        with text_files.create_utf8_copy(path) as copy_path:
            return self._read_text(copy_path)

    def _read_sheets(self) -> Iterator[SourceTable]:
        template = self._template
        for name, table in table_files.read_workbook(self._path, self._time_headers).items():
            yield replace(
                template,
                name=f"{template.name}/{name}",
                file_name=f"{template.file_name}/{name}",
                title=_extract_title(name) or template.title,
                table=table,
                used_headers=set(),
            )

    def _select_sheets(self, sheets: list[SourceTable]) -> list[SourceTable]:
        """Count the rows of cover sheets and notes, which have no time column, unless no sheet has one."""
        timed_sheets = [sheet for sheet in sheets if sheet.has_column("time")]
        for sheet in sheets:
            if timed_sheets and not sheet.has_column("time"):
                self._report.dropped[f"{sheet.file_name}: the sheet has no time column"] += sheet.table.height + 1
        return timed_sheets or sheets

    def _read_text(self, path: Path) -> list[SourceTable]:
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES).decode(errors="ignore")
        if not head.strip():
            return [self._template]
        if detected := json_files.detect_json_layout(head):
            return self._read_json(path, *detected)
        if path == self._path or ".json" in self._path.suffixes:
            raise InputError(_INVALID_JSON_MESSAGE)
        lines = head.strip().split("\n")
        other_lines = [line for line in lines if not log_lines.is_log_line(line)]
        suffixes = {suffix.lower() for suffix in self._path.suffixes}
        # The rows of a table can start with a timestamp too, but its header cannot.
        if not table_files.has_named_header("\n".join(other_lines), self._time_headers):
            is_table = bool(suffixes & {".csv", ".tsv"})
            if len(other_lines) < len(lines) and not is_table:
                return self._convert_export("text log", log_lines.read_text_log(path, self._context))
            if ".log" in suffixes:
                raise InputError("has no line that starts with a timestamp. Use `kubectl logs --timestamps --prefix`.")
        table = table_files.read_csv(path, self._time_headers)
        return [
            replace(
                self._template, table=table, default_decimal_mark="," if table_files.has_decimal_commas(head) else None
            )
        ]

    def _read_json(
        self, path: Path, layout: json_files.JsonLayout, first_object: dict[str, object]
    ) -> list[SourceTable]:
        if not first_object and layout != "array":
            raise InputError(_INVALID_JSON_MESSAGE)
        json_format = exports.find_json_format(first_object)
        with json_files.open_json_file(path, layout, json_format.structure if json_format else None) as file:
            self._report.dropped[f"{self._template.file_name}: line is not a valid JSON record"] += file.invalid_count
            if json_format:
                sources = self._convert_export(json_format.name, json_format.read(file, self._context))
            else:
                sources = [replace(self._template, table=json_files.read_records(file))]
        if file.invalid_count and not any(source.table.height for source in sources):
            raise InputError("has no valid JSON record. Each line must be one complete JSON object.")
        return sources

    def _convert_export(self, export_format: str, tables: Tables) -> list[SourceTable]:
        sources = [
            SourceTable(
                name=self._template.name,
                table=build_source_frame((column.name, column) for column in table),
                table_name=table_name,
                file_name=self._template.file_name,
                export_format=export_format,
                explicit_decimal_mark=".",
            )
            for table_name, table in tables.items()
            if table.height
        ]
        return sources or [self._template]


def _extract_title(file_name: str) -> str:
    for pattern in _NAME_NOISE_PATTERNS:
        file_name = re.sub(pattern, "", file_name, flags=re.IGNORECASE)
    return file_name


def _classify_source(source: SourceTable) -> SourceTable:
    if source.table_name or not source.table.width:
        return source
    source.require_column("time")
    return replace(source, table_name=_infer_table_name(source))


def _infer_table_name(source: SourceTable) -> str:
    """Return the table that the file's name or else the columns of `source` indicate."""
    name = source.file_name.lower().rpartition("/")[2]
    if table_name := _TABLE_NAMES.get(re.split(r"\.|\W*\d", name)[0]):  # As in `logs.csv` and `logs (1).csv`.
        return table_name
    is_panel = "-data-" in name  # Grafana's panel `Logs` or `Deployments` can have metrics.
    has_message = source.has_column("message")
    has_duration = find_duration_column(source) or source.has_column("end_time")
    if source.has_column("trace_id") and (not has_message or (has_duration and source.has_column("parent_id"))):
        return "metrics" if source.has_column("value") else "traces"
    if not is_panel and not source.has_column("level") and not source.has_column("value"):
        has_change_name = re.match(r"(changes?|deploy(s|ments)?|releases?)\b", name.replace("_", " "))
        has_event_columns = "event" in name and has_message and source.has_column("kind")
        if has_change_name or has_event_columns or (source.has_column("description") and not has_message):
            return "changes"
    if has_message:
        return "logs"
    return "metrics" if is_panel else _TABLE_NAMES.get(re.split(r"[-_.]", name)[0], "metrics")
