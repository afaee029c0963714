"""Writes runs as replay pages and OpenTelemetry spans."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from rcalab.agents.session import get_report_directory
from rcalab.analysis.results import Results
from rcalab.caveats import wrap_html
from rcalab.errors import InputError
from rcalab.files import DAMAGED_FILE_ERRORS, read_versioned_json, write_json, write_text
from rcalab.journal.record import RunRecord
from rcalab.journal.store import RunStore, get_run_id
from rcalab.paths import OutputPaths, VariantPaths, resolve_project_path
from rcalab.study.storage import (
    PARAMETERS_SUFFIXES,
    RESULTS_FORMAT_VERSION,
    find_variant,
    list_review_runs,
    require_manifest,
)
from rcalab.views.replay import Timeline, render_replay_page
from rcalab.views.tables import get_export_path
from rcalab.views.templating import render_template

if TYPE_CHECKING:
    from IPython.display import HTML

MAX_DISPLAYED_MISSES = 200  # In a notebook or report. replays/index.html lists all of them.


def validate_output_path(path: Path, expected_prefix: bytes) -> Path:
    """Return `path` if it is unused or starts with `expected_prefix`, so that no other kind of file is overwritten."""
    path = path.expanduser()
    if path.exists() and not (path.is_file() and expected_prefix.startswith(path.read_bytes()[: len(expected_prefix)])):
        raise InputError(f"{path}: already exists, and is not what this command writes. Give --to another file.")
    return path


def export_replay_page(run_query: str, output_path: Path | None, outputs: str | None) -> Path:
    output_paths = OutputPaths.from_setting(outputs)
    record = RunStore(output_paths).find_run(run_query)
    assert record.path
    default_path = output_paths.replays / f"{get_run_id(record.path.resolve())}.html"
    path = validate_output_path(output_path or default_path, b"<!doctype html>")
    write_text(path, render_replay_page(record))
    return path


def iter_variant_runs(variant: VariantPaths) -> Iterator[tuple[RunRecord, dict[str, str]]]:
    """Yield each run behind the results of `variant` once, with its arm and incident or its kind of review."""
    store = RunStore(variant.outputs)
    attributes = {
        run_id: {"arm": arm, "incident": incident}
        for arm, runs in require_manifest(variant).runs.items()
        for incident, run_id in runs.items()
    }
    attributes |= {run_id: {"review": kind} for run_id, kind in list_review_runs(variant).items()}
    seen_ids = set()
    for run_id in attributes:
        for record in store.collect_run_tree(store.open_run(run_id)):
            if record.id not in seen_ids:
                seen_ids.add(record.id)
                yield record, attributes.get(record.id) or {**attributes[run_id], "consulted_by": run_id}


def export_spans(source: str, output_path: Path | None, endpoint: str | None, outputs: str | None) -> int:
    """Write or send the spans of `source`, a study or a run with the runs that it consulted. Returns their number."""
    from rcalab.views import otel  # It needs the `otel` extra.

    if (output_path is None) == (endpoint is None):
        raise InputError("Say where the spans go, with either --endpoint URL or --to FILE. They hold telemetry text.")
    if source.endswith(PARAMETERS_SUFFIXES) or resolve_project_path(source).is_dir():
        variant = find_variant(source, outputs)
        study_name = variant.root.parent.name
        traces = (
            list(otel.build_spans(Timeline(record), study_name, attributes))
            for record, attributes in iter_variant_runs(variant)
        )
    else:
        record = RunStore(OutputPaths.from_setting(outputs)).find_run(source)
        traces = (list(otel.build_spans(timeline, "rcalab", {})) for timeline in Timeline(record).family)
    if output_path:
        return otel.write_spans(traces, validate_output_path(output_path, b'{"resourceSpans"'))
    return otel.send_spans(traces, str(endpoint))


def misses(results: Results) -> HTML:
    """Write a replay page for every miss in `results`, and return an HTML table that links to the pages."""
    from IPython.display import HTML

    directory = get_export_path(results, "replays", "index").parent
    rows = results.failures().fillna("").to_dict("records")
    _write_replay_pages(VariantPaths(directory.parent), rows)
    notices = [results.caveat] if results.caveat else []
    index_table = render_template("misses_table.html.jinja", misses=rows, link_prefix=".")
    write_text(
        directory / "index.html", render_template("misses_page.html.jinja", body=wrap_html(index_table, notices))
    )
    summary = render_template(
        "misses_summary.html.jinja",
        misses=rows[:MAX_DISPLAYED_MISSES],
        miss_count=len(rows),
        run_count=len(results.table),
        link_prefix=_build_link_prefix(directory),
    )
    return HTML(wrap_html(summary, notices))  # type: ignore[no-untyped-call]


def _write_replay_pages(variant: VariantPaths, rows: Sequence[Mapping[str, str]]) -> None:
    """Write the missing pages. A finished journal never changes, so only a corrected label makes a page stale."""
    store = RunStore(variant.outputs)
    index_path = variant.replays / "captions.json"
    captions = {}
    with suppress(*DAMAGED_FILE_ERRORS):  # A missing or damaged index only makes the pages be written again.
        captions = dict(read_versioned_json(index_path, RESULTS_FORMAT_VERSION)["captions"])
    for row in rows:
        run_id = row["run"]
        path = variant.replays / f"{run_id}.html"
        caption = f"Incident {row['incident']}. The right answer: {row['truth'] or 'inconclusive'}."
        if run_id and not (path.exists() and captions.get(run_id) == caption):
            write_text(path, render_replay_page(store.open_run(run_id), caption))
            captions[run_id] = caption
    write_json(index_path, {"version": RESULTS_FORMAT_VERSION, "captions": captions})


def _build_link_prefix(directory: Path) -> str:
    """Return the URL of `directory` from the report or, in JupyterLab, from the notebook's working directory."""
    base = get_report_directory() or Path.cwd()
    if directory.drive != base.drive:
        return directory.as_uri()
    return quote(Path(os.path.relpath(directory, base)).as_posix())
