"""Linking of spans into trees, and the calls between services that the trees contain."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from rcalab.telemetry.anomalies.callees import NO_SERVICE, ServiceNameIndex, infer_failed_callees
from rcalab.telemetry.anomalies.grouping import (
    NO_HASH,
    BoolArray,
    FloatArray,
    HashArray,
    IndexArray,
    find_rows,
    group_rows,
    hash_ids,
)
from rcalab.telemetry.anomalies.scoring import assign_time_windows
from rcalab.telemetry.formatting import redact_timestamps, sanitize_text, to_ascii_pattern

PATH_ID_PATTERN = r"([/= ])\b(?:[0-9a-f]{8}(?:-?[0-9a-f]{4,})+|\d{3,})\b"
JITTER_SECONDS = 0.005  # The delay that scheduling alone can add to a span.
MAX_OPERATION_CHARS = 60  # When an operation is quoted.
NO_PARENT = -1


@dataclass(frozen=True, kw_only=True)
class Calls:
    """Columns with a row for each call between two services, sorted by time."""

    row: IndexArray  # The client span, or the server span if there is none.
    caller: IndexArray
    callee: IndexArray
    gap: FloatArray  # The time between the two services, or NaN unless both have a span.
    is_untraced: BoolArray  # Whether the callee has no span.


@dataclass(frozen=True, kw_only=True)
class SpanTree:
    """Columns with a row for each span, sorted by time. Services and operations are indices into their names."""

    service_names: Sequence[str]
    operation_names: Sequence[str]  # With ids and timestamps masked. Each service has its own operations.
    time: FloatArray
    window: IndexArray
    duration: FloatArray
    error: BoolArray
    trace: HashArray
    service: IndexArray
    operation: IndexArray
    parent: IndexArray  # A row, or NO_PARENT.
    caller: IndexArray  # The service of the parent, or NO_SERVICE.
    callee: IndexArray  # For a client span, which does nothing but call it, the service called. Otherwise NO_SERVICE.
    self_time: FloatArray  # The time outside the children. For a client span, this is the time between the services.
    is_entry: BoolArray  # Whether the request enters the service at this span.
    is_leaf: BoolArray
    has_remote_child: BoolArray
    is_error_origin: BoolArray  # Whether the span failed although none of its children did.
    is_unanswered: BoolArray  # Whether it is a failed call to a traced service that has no span for it.

    def get_service(self, row: int | np.intp) -> str:
        return self.service_names[int(self.service[row])]

    def quote_operation(self, row: int | np.intp) -> str:
        return sanitize_text(self.operation_names[self.operation[row]], MAX_OPERATION_CHARS)

    @cached_property
    def calls(self) -> Calls:
        is_client = self.callee != NO_SERVICE
        has_remote_parent = (self.caller != NO_SERVICE) & (self.caller != self.service)
        rows = np.flatnonzero(is_client | (has_remote_parent & ~is_client[self.parent]))
        is_client = is_client[rows]
        has_server_span = self.has_remote_child[rows]
        return Calls(
            row=rows,
            caller=np.where(is_client, self.service[rows], self.caller[rows]),
            callee=np.where(is_client, self.callee[rows], self.service[rows]),
            gap=np.where(is_client & has_server_span, self.self_time[rows], np.nan),
            is_untraced=is_client & ~has_server_span,
        )

    def list_edges(self) -> list[tuple[str, str]]:
        """Return the distinct (caller, callee) pairs."""
        calls = self.calls
        rows = group_rows(calls.caller, calls.callee).first_rows
        names = self.service_names
        return [(names[calls.caller[row]], names[calls.callee[row]]) for row in rows]


def link_spans(spans: pl.DataFrame, name_index: ServiceNameIndex) -> SpanTree:
    """Return the tree structure of `spans`."""
    service_names = name_index.service_names
    columns, operation_names, parent = _index_spans(spans, service_names)
    time, duration, error, service, operation = (
        columns[name] for name in ("time", "duration", "error", "service", "operation")
    )
    span_count = len(time)
    children = np.flatnonzero(parent != NO_PARENT)
    parents = parent[children]
    child_count = np.bincount(parents, minlength=span_count)
    is_leaf = child_count == 0
    caller = np.where(parent != NO_PARENT, service[parent], NO_SERVICE)
    remote_children = children[service[parents] != service[children]]
    remote_service = np.full(span_count, NO_SERVICE)
    remote_service[parent[remote_children]] = service[remote_children]
    has_remote_child = remote_service != NO_SERVICE
    is_traced_call = (child_count == 1) & has_remote_child

    is_traced = np.bincount(service, minlength=len(service_names)) > 0
    untraced_callee = name_index.find_named_services(operation_names, operation, ~is_traced)
    # A span whose parent is missing is an entry, unless it is evidently a client span.
    is_orphan_entry = ~is_traced_call & (untraced_callee == NO_SERVICE)
    is_entry = columns["is_root"] | np.where(parent != NO_PARENT, caller != service, is_orphan_entry)
    callee = np.select([is_entry, is_leaf, is_traced_call], [NO_SERVICE, untraced_callee, remote_service], NO_SERVICE)
    tree = SpanTree(
        service_names=service_names,
        operation_names=operation_names,
        time=time,
        window=assign_time_windows(time),
        duration=duration,
        error=error,
        trace=columns["trace"],
        service=service,
        operation=operation,
        parent=parent,
        caller=caller,
        callee=callee,
        self_time=(duration - _compute_child_times(parents, time[children], duration[children], span_count)).clip(0),
        is_entry=is_entry,
        is_leaf=is_leaf,
        has_remote_child=has_remote_child,
        is_error_origin=error & (np.bincount(parents[error[children]], minlength=span_count) == 0),
        is_unanswered=np.zeros(span_count, bool),
    )
    failed_rows, failed_callees = infer_failed_callees(tree, name_index)
    tree.callee[failed_rows] = failed_callees
    tree.is_unanswered[failed_rows] = True
    return tree


def _index_spans(
    spans: pl.DataFrame, service_names: Sequence[str]
) -> tuple[dict[str, np.ndarray], list[str], IndexArray]:
    """Return the sorted, deduplicated columns of `spans`, the names of its operations, and each span's parent row."""
    table = spans.select(
        pl.col("time", "duration"),
        pl.col("error").fill_null(False),
        pl.col("service").cast(pl.Enum(service_names)).to_physical().cast(pl.Int64),
        pl.col("operation").fill_null("").cast(pl.Categorical).to_physical(),
        hash_ids("trace_id").alias("trace"),
        hash_ids("span_id", seed=1),
        hash_ids("parent_id", seed=1),
    )
    columns = {column.name: column.to_numpy() for column in table}
    rows = np.flatnonzero(np.isfinite(columns["duration"]))
    rows = rows[_sort_by_time(columns["time"][rows], columns["duration"][rows])]
    span_ids = columns.pop("span_id")[rows]
    keys = np.asarray(columns["trace"][rows] ^ span_ids, np.uint64)
    sorted_keys = np.sort(keys[span_ids != NO_HASH])
    if (sorted_keys[1:] == sorted_keys[:-1]).any():
        is_kept = span_ids == NO_HASH
        is_kept[group_rows(keys).first_rows] = True
        rows, keys = rows[is_kept], keys[is_kept]
    columns = {name: values[rows] for name, values in columns.items()}
    columns["duration"] = columns["duration"].clip(0)

    parent_ids = columns.pop("parent_id")
    columns["is_root"] = parent_ids == NO_HASH
    parent_keys = columns["trace"] ^ parent_ids
    parent = find_rows(parent_keys, keys)
    parent[columns["is_root"] | (parent_keys == keys)] = NO_PARENT

    # The patterns are evaluated once per distinct operation.
    raw_operations = group_rows(columns["service"], columns["operation"])
    masked_name = redact_timestamps(pl.col("operation").fill_null(""))
    masked_name = masked_name.str.replace_all(to_ascii_pattern(PATH_ID_PATTERN), "${1}*")
    names = spans["operation"].gather(rows[raw_operations.first_rows]).to_frame().select(masked_name).to_series()
    operations = group_rows(columns["service"][raw_operations.first_rows], names.hash().to_numpy())
    columns["operation"] = operations.ids[raw_operations.ids]
    return columns, names.gather(operations.first_rows).to_list(), parent


def _sort_by_time(times: FloatArray, durations: FloatArray) -> IndexArray:
    """Return the order by time, in which a longer span, which can be the parent, precedes a simultaneous one."""
    order = np.argsort(times)
    ordered_times = times[order]
    is_tie = ordered_times[1:] == ordered_times[:-1]
    tied = (
        np.flatnonzero(np.concatenate(([False], is_tie)) | np.concatenate((is_tie, [False]))) if times.size else order
    )
    rows = order[tied]
    order[tied] = rows[np.lexsort((rows, -durations[rows], times[rows]))]
    return order


def _compute_child_times(
    parents: IndexArray, start_times: FloatArray, durations: FloatArray, span_count: int
) -> FloatArray:
    """Return the time that each span waits for its children. The other arrays have a row for each child."""
    first_start = np.full(span_count, np.inf)
    np.minimum.at(first_start, parents, start_times)
    last_end = np.full(span_count, -np.inf)
    np.maximum.at(last_end, parents, start_times + durations)
    # The sum of durations overcounts concurrent children, so it is capped at the interval that they cover.
    return np.asarray(np.minimum(np.bincount(parents, durations, span_count), (last_end - first_start).clip(0)))
