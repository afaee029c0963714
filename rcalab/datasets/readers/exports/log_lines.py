"""Reads text logs, such as those of `kubectl logs --timestamps`, and finds the fields inside a log line."""

import re
from contextlib import suppress
from pathlib import Path

import orjson
import polars as pl

from rcalab.datasets.readers.exports.context import ExportContext, Tables, find_value
from rcalab.telemetry.ingest.labels import resolve_pod_name
from rcalab.telemetry.ingest.levels import COLOR_CODE_PATTERN

_PREFIX = r"(?:\[pod/(?P<pod>[^/\]]+)/[^\]]*\]\s|(?P<container>[\w.-]+) +\| )?"  # Of kubectl and Docker Compose.
_TIMESTAMP = r"\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z| UTC| ?[-+]\d\d:?\d\d)?"
_LINE_PATTERN = rf"^{_PREFIX}\[?(?P<time>{_TIMESTAMP})\]?(?: std(?:out|err) [FP])?(?:\s(?P<message>.*))?$"
_LEVELS = "TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|SEVERE|CRITICAL|FATAL|PANIC"
_LEVEL_PATTERNS = (
    rf"""(?i)(?:^|\s)(?:level|lvl|severity)="?({_LEVELS})\b""",  # logfmt
    r"^([IWEF])\d{4} \d\d:",  # klog
    rf"^(?:\S+\s+){{0,3}}?\W?({_LEVELS})\b",
    rf"(?i)^[\d\s:./TZ+-]*\[({_LEVELS})\]",
)
_MESSAGE_KEYS = ("message", "msg", "@m", "event")
_ERROR_KEYS = ("error", "err", "exception", "exc_info", "stack", "stacktrace", "stack_trace")
_LEVEL_KEYS = ("level", "severity", "log.level", "levelname", "lvl", "@l")
_TRACE_ID_KEYS = ("trace_id", "traceId", "traceID", "trace.id")
_FIELDS_SCHEMA = pl.Schema(dict.fromkeys(("message", "text", "json_level", "json_trace_id"), pl.String))


def is_log_line(line: str) -> bool:
    return bool(re.match(_LINE_PATTERN, re.sub(COLOR_CODE_PATTERN, "", line)))


def read_text_log(path: Path, context: ExportContext) -> Tables:
    """Read lines that start with a timestamp. A line without one continues the line before it."""
    lines = (
        pl.scan_lines(path, glob=False)
        .select(line=pl.first().str.replace_all(COLOR_CODE_PATTERN, ""))
        .filter(pl.col("line").str.contains(r"\S"))
    )
    entry = pl.col("time").is_not_null().cum_sum()
    table = (
        lines.with_columns(pl.col("line").str.extract_groups(_LINE_PATTERN).struct.unnest())
        .with_columns(entry=entry, message=pl.when(pl.col("time").is_null()).then("line").otherwise("message"))
        .collect()
    )
    # Next to a prefix, a line without one may be from any pod, or from kubectl itself.
    has_prefixes = bool(table["pod"].count() or table["container"].count())
    is_skipped = pl.col("time").is_null() & ((pl.col("entry") == 0) | has_prefixes)
    context.report.dropped["logs: no time"] += table.filter(is_skipped).height
    logs = (
        table.remove(is_skipped)
        .group_by("entry", maintain_order=True)
        .agg(pl.col("time").first(), pl.col("message").str.join("\n"), service=pl.coalesce("pod", "container").first())
        .drop("entry")
    )
    services = {name: resolve_pod_name(name, is_pod=True) for name in logs["service"].unique().drop_nulls()}
    logs = logs.with_columns(pl.col("service").replace(services))
    logs = context.fill_services(logs, resolve_pod_name(context.title, is_pod=True))
    return {"logs": extract_line_fields(logs, context)}


def extract_line_fields(logs: pl.DataFrame, context: ExportContext) -> pl.DataFrame:
    """Complete `level` and `trace_id` from each `message`, and reduce JSON lines to their message and error."""
    message = pl.col("message")
    json_lines = logs.filter(message.str.starts_with("{"))["message"].unique()
    fields = pl.DataFrame(list(map(_parse_json_line, json_lines)), _FIELDS_SCHEMA, orient="row")
    if fields["text"].count():
        context.add_note("Of log lines in JSON, only the message, error, level and trace id were read.")
    logs = pl.concat([pl.DataFrame(schema={"level": pl.String, "trace_id": pl.String}), logs], how="diagonal")
    plain_text = message.str.replace_all(COLOR_CODE_PATTERN, "")
    line_levels = (plain_text.str.extract(pattern) for pattern in _LEVEL_PATTERNS)
    return logs.join(fields, on="message", how="left", maintain_order="left").select(
        "time",
        "service",
        level=pl.coalesce(pl.col("level").replace(["", "unknown"], None), "json_level", *line_levels),
        message=pl.coalesce("text", plain_text),
        trace_id=pl.coalesce(pl.col("trace_id").replace("", None), "json_trace_id"),
    )


def _parse_json_line(line: str) -> tuple[str, str | None, str | None, str | None]:
    with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
        fields = orjson.loads(line)
        if text := find_value(fields, _MESSAGE_KEYS):
            text = "\n".join([text, *filter(None, (find_value(fields, (key,)) for key in _ERROR_KEYS))])
        return line, text, find_value(fields, _LEVEL_KEYS), find_value(fields, _TRACE_ID_KEYS)
    return line, None, None, None
