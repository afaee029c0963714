"""Conversion of the layouts of metrics to one row per sample."""

from collections.abc import Collection

import polars as pl

from rcalab.errors import InputError
from rcalab.telemetry.ingest import values
from rcalab.telemetry.ingest.labels import POD_LABELS, format_labels, parse_labels
from rcalab.telemetry.ingest.metric_headers import build_metric_name, parse_headers
from rcalab.telemetry.ingest.report import IngestReport
from rcalab.telemetry.ingest.source import HEADER_SYNONYMS, SourceTable, normalize_header

# Columns that are always labels. Others are labels if they tell series apart.
_LABEL_HEADERS = POD_LABELS | {"instance", "container", "host", "hostname", "node", "replica", "quantile", "le"}
_TIME_HEADERS = frozenset(map(normalize_header, HEADER_SYNONYMS["time"]))
_SERIES_SCHEMA = pl.Schema(dict.fromkeys(("header", "service", "metric", "header_labels"), pl.String))


def parse_samples(
    source: SourceTable, times: pl.Series, services: pl.Series | None, known: Collection[str], report: IngestReport
) -> pl.DataFrame:
    """Return the `time`, `service`, `metric`, `value` and `labels` of each sample of `source`.

    If `services` is None, they are taken from the headers or metric names, with the help of the `known` services.
    """
    rows = pl.DataFrame({"time": times} if services is None else {"time": times, "service": services})
    if source.has_column("value") or "metric" in (source.find_header("metric") or ""):
        samples = _read_long_table(source, rows)
    else:
        samples = _read_wide_table(source, rows, report)
    if services is not None:
        return samples.rename({"header": "metric"})
    service_label = source.explicit_headers.get("service")
    series = parse_headers(
        samples["header"].unique(maintain_order=True).drop_nulls(), known, source.title, service_label
    )
    if service_label and any(normalize_header(service_label) in normalize_header(header) for header in series):
        report.matched_columns.add("service")
    for header, sample_count in samples.group_by("header", maintain_order=True).agg(pl.col("value").count()).rows():
        if header not in series:
            report.dropped[f"metrics: column {header!r} is no metric"] += sample_count
    series_rows = [(header, key.service, key.metric, key.labels) for header, key in series.items()]
    samples = samples.join(pl.DataFrame(series_rows, _SERIES_SCHEMA, orient="row"), on="header", maintain_order="left")
    return add_labels(samples, samples["header_labels"])


def add_labels(samples: pl.DataFrame, labels: pl.Series) -> pl.DataFrame:
    """Merge the label sets in `labels` into the `labels` column of `samples`."""
    if not labels.count():
        return samples
    texts = pl.select(pl.concat_str(samples["labels"], labels, separator=",", ignore_nulls=True)).to_series()
    merged = {text: format_labels(parse_labels(text or "")) for text in texts.unique()}
    return samples.with_columns(labels=texts.replace_strict(merged, return_dtype=pl.String))


def _read_long_table(source: SourceTable, rows: pl.DataFrame) -> pl.DataFrame:
    if source.title and "service" in rows.columns and not source.has_column("metric"):
        names = pl.repeat(build_metric_name(source.title), rows.height, eager=True)
    else:
        names = values.parse_names(source.require_column("metric")).str.to_lowercase()
    column = source.require_column("value")
    rows = rows.with_columns(header=names)
    numbers = values.parse_numbers(column, source.get_decimal_mark(column), groups=names)
    return _add_label_columns(source, rows, source.table.columns).with_columns(value=numbers)


def _read_wide_table(source: SourceTable, rows: pl.DataFrame, report: IngestReport) -> pl.DataFrame:
    """Return one row for each cell of the columns that contain numbers, with its `header`."""
    label_keys = _LABEL_HEADERS | {"labels"}
    unused_headers = source.list_unused_headers()
    headers = [header for header in unused_headers if normalize_header(header) not in label_keys | _TIME_HEADERS]
    headers = values.list_numeric_headers(source.table.select(source.table[header] for header in headers))
    if not headers:
        raise InputError(
            "has no numeric `<service>_<kind>` columns. Add them, or use the columns time, service, metric, value."
        )
    source.used_headers.update(headers)
    rows = _add_label_columns(source, rows, source.list_unused_headers())
    for header in source.list_unused_headers():
        if normalize_header(header) not in _TIME_HEADERS:
            report.dropped[f"metrics: column {header!r} is no metric"] += source.table[header].count()
    # All cells are parsed at once, because each call to polars has a fixed cost.
    columns = [source.table[header] for header in headers]
    tables = []
    for is_text in (False, True):
        if selected := [column for column in columns if column.dtype.is_numeric() != is_text]:
            cells = pl.concat([column.cast(pl.String if is_text else pl.Float64) for column in selected], rechunk=True)
            indices = pl.int_range(len(cells), eager=True)
            cell_headers = pl.Series([column.name for column in selected]).gather(indices // rows.height)
            numbers = values.parse_numbers(cells.alias(""), source.get_decimal_mark(cells), groups=cell_headers)
            tables.append(rows[indices % rows.height].with_columns(header=cell_headers, value=numbers))
    return pl.concat(tables)


def _add_label_columns(source: SourceTable, rows: pl.DataFrame, headers: Collection[str]) -> pl.DataFrame:
    """Add `labels` to `rows`, from the `labels` column and from those of `headers` that are labels."""
    rows = rows.with_columns(labels=pl.lit(None, pl.String))
    rows = add_labels(rows, source.read_optional_text("labels").str.replace(r"^\{(.*)\}$", "$1"))
    for header in headers:
        column = source.table[header]
        key = normalize_header(header)
        # A pod's column also gives the service if there is no other, and then still tells its replicas apart.
        if key not in POD_LABELS and (header in source.used_headers or key in _TIME_HEADERS):
            continue
        cells = values.parse_text(column)
        if key in _LABEL_HEADERS or _is_label_column(rows, cells):
            source.use_column(header)
            pairs = {cell: format_labels({header: cell}) for cell in cells.unique()}
            rows = add_labels(rows, cells.replace_strict(pairs, return_dtype=pl.String))
    return rows


def _is_label_column(rows: pl.DataFrame, cells: pl.Series) -> bool:
    """Return whether `cells` tell concurrent series apart, unlike a row number, a comment or a phase."""
    series_columns = rows.drop("time").columns
    table = rows.with_columns(cell=cells)
    series_count = table.drop("time").n_unique()
    if series_count > table.height / 2:
        return False
    if table.n_unique() > rows.n_unique():
        return True
    # Replicas are scraped at different times, so their rows alternate.
    run_count = table.sort("time").group_by(series_columns).agg(pl.col("cell").rle().len())["cell"].sum()
    is_text = cells.cast(pl.Float64, strict=False).count() == 0 and not cells.has_nulls()
    return is_text and run_count > max(table.height * 0.9, 2 * series_count)
