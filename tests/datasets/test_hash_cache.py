import json
import os
from types import SimpleNamespace

import pytest

from rcalab.datasets import load
from rcalab.datasets.dataset import MAX_ALWAYS_HASHED_BYTES, compute_file_signature
from rcalab.datasets.hash_cache import IncidentHashCache
from rcalab.paths import OutputPaths
from tests.datasets.builders import write_rcaeval_case


@pytest.fixture
def outputs(tmp_path):
    return OutputPaths(tmp_path / "outputs")


@pytest.fixture
def case(tmp_path):
    return load(write_rcaeval_case(tmp_path)).cases[0]


@pytest.fixture
def large_path(tmp_path):
    path = tmp_path / "logs.csv"
    path.write_bytes(b"a" * MAX_ALWAYS_HASHED_BYTES + b"9" + b"a" * MAX_ALWAYS_HASHED_BYTES)
    return path


def compute_cached_hash(outputs, case):
    cache = IncidentHashCache(outputs)
    [incident_hash] = cache.compute_hashes([case]).values()
    cache.save()
    return incident_hash


def rewrite_with_same_size_and_mtime(path):
    stat = path.stat()
    path.write_bytes(path.read_bytes().replace(b"9", b"8"))
    # File system clocks are coarse, so the change time may not advance at once.
    for _ in range(10_000):
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
        if path.stat().st_ctime_ns != stat.st_ctime_ns:
            break


def test_unchanged_case_is_cached(outputs, case):
    assert compute_cached_hash(outputs, case) == IncidentHashCache(outputs).find_hash(case)


def test_edit_that_preserves_size_and_mtime_changes_hash(outputs, case, tmp_path):
    previous_hash = compute_cached_hash(outputs, case)
    rewrite_with_same_size_and_mtime(tmp_path / case.name / "simple_metrics.csv")
    assert compute_cached_hash(outputs, case) == case.load().fingerprint != previous_hash


def test_edit_of_large_file_changes_signature(large_path):
    signature = compute_file_signature([large_path])
    rewrite_with_same_size_and_mtime(large_path)
    assert compute_file_signature([large_path]) != signature


def test_edit_changes_signature_where_ctime_is_creation_time(large_path, monkeypatch):
    stat = SimpleNamespace(st_size=large_path.stat().st_size, st_mtime_ns=2, st_ctime_ns=1, st_birthtime_ns=1, st_ino=1)
    monkeypatch.setattr("os.fstat", lambda descriptor: stat)
    signature = compute_file_signature([large_path])
    rewrite_with_same_size_and_mtime(large_path)
    assert compute_file_signature([large_path]) != signature


def test_large_file_is_not_read(large_path, monkeypatch):
    large_path.touch()
    monkeypatch.setattr("hashlib.file_digest", lambda *arguments: pytest.fail("The file was read."))
    assert compute_file_signature([large_path]) == compute_file_signature([large_path])


@pytest.mark.parametrize(
    "content",
    ["", "[]", "null", '{"version": 1}', '{"version": 9}', '{"version": 1, "incidents": []}', '{"version": []}'],
)
def test_damaged_cache_is_ignored(outputs, case, content):
    expected_hash = compute_cached_hash(outputs, case)
    outputs.incident_hashes.write_text(content)
    assert compute_cached_hash(outputs, case) == expected_hash


@pytest.mark.parametrize("value", [1, ["a"], "../a"])
def test_damaged_entry_is_ignored(outputs, case, value):
    expected_hash = compute_cached_hash(outputs, case)
    keys = json.loads(outputs.incident_hashes.read_text())["incidents"]
    outputs.incident_hashes.write_text(json.dumps({"version": 1, "incidents": dict.fromkeys(keys, value)}))
    assert compute_cached_hash(outputs, case) == expected_hash


def test_unwritable_cache_is_ignored(outputs, case):
    outputs.incident_hashes.mkdir(parents=True)
    assert compute_cached_hash(outputs, case) == case.load().fingerprint
