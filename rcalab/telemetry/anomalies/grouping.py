"""Grouping of rows with NumPy. On a small incident, planning a polars query takes far longer than running it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type IndexArray = NDArray[np.intp]
type BoolArray = NDArray[np.bool_]
type HashArray = NDArray[np.uint64]

NO_HASH = 0  # The hash of a missing id.
_MAX_TABLE_RATIO = 8  # Keys below this multiple of the row count index a table, which is faster than sorting them.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Groups(NamedTuple):
    """Groups are numbered in order of first occurrence, so that their order depends on no name or hash."""

    ids: IndexArray  # The group of each row.
    first_rows: IndexArray  # The first row of each group.

    @property
    def size(self) -> int:
        return len(self.first_rows)


def group_rows(*columns: NDArray[Any]) -> Groups:
    """Group rows by their values in `columns`, which contain hashes, booleans or integers from -1 on."""
    row_count = len(columns[0])
    if not row_count:
        return Groups(np.empty(0, np.intp), np.empty(0, np.intp))
    radices = [int(column.max()) + 2 for column in columns]
    key_count = int(np.prod(radices, dtype=object))
    if key_count > _MAX_TABLE_RATIO * row_count:
        key_count, keys = _rank_hashes(combine_hashes(*columns))
    else:
        keys = np.zeros(row_count, np.intp)
        for column, radix in zip(columns, radices, strict=True):
            keys = keys * radix + column.astype(np.intp, copy=False) + 1
    first_row_by_key = np.full(key_count, row_count)
    np.minimum.at(first_row_by_key, keys, np.arange(row_count))
    first_rows = np.sort(first_row_by_key[first_row_by_key < row_count])
    id_by_key = np.empty(key_count, np.intp)
    id_by_key[keys[first_rows]] = np.arange(len(first_rows))
    return Groups(id_by_key[keys], first_rows)


def _rank_hashes(hashes: HashArray) -> tuple[int, IndexArray]:
    """Return the number of distinct `hashes`, and the dense rank of each."""
    order = np.argsort(hashes)
    ordered = hashes[order]
    ranks = np.empty(len(hashes), np.intp)
    ranks[order] = np.cumsum(np.concatenate(([False], ordered[1:] != ordered[:-1])))
    return int(ranks[order[-1]]) + 1, ranks


def combine_hashes(*columns: NDArray[Any]) -> HashArray:
    hashes = columns[0].astype(np.uint64)
    for column in columns[1:]:
        hashes *= _HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
        hashes *= _HASH_MULTIPLIER
        hashes += column.astype(np.uint64)
    return hashes


def hash_ids(column_name: str, seed: int = 0) -> pl.Expr:
    """Hash a column of trace or span ids. A null or empty id becomes NO_HASH."""
    column = pl.col(column_name)
    return pl.when(column != "").then(column.hash(seed)).otherwise(NO_HASH).alias(column_name)


def to_nullable_series(hashes: HashArray) -> pl.Series:
    return pl.Series(hashes).replace(NO_HASH, None)


def find_rows(keys: HashArray, table_keys: HashArray) -> IndexArray:
    """Return the index in `table_keys` of each of `keys`, or -1 if it is absent."""
    if not len(table_keys):
        return np.full(len(keys), -1)
    # A binary search with both sides sorted is several times faster than a join.
    table_order = np.argsort(table_keys)
    key_order = np.argsort(keys)
    rows = np.empty_like(key_order)
    rows[key_order] = table_order[
        np.searchsorted(table_keys[table_order], keys[key_order]).clip(max=len(table_keys) - 1)
    ]
    return np.where(table_keys[rows] == keys, rows, -1)


def sort_rows_by_id(ids: IndexArray) -> IndexArray:
    """Return the stable order of `ids`, which are not negative."""
    # Sorting values is several times faster than argsort, so the row number is packed into the low bits.
    return np.sort((ids.astype(np.int64) << 32) | np.arange(len(ids))) & 0xFFFFFFFF


def iterate_groups(group_ids: IndexArray) -> Iterator[IndexArray]:
    """Yield the rows of each group, in their original order."""
    order = sort_rows_by_id(group_ids)
    start = 0
    for end in np.bincount(group_ids).cumsum().tolist():
        yield order[start:end]
        start = end
