import threading
from contextlib import suppress

import pytest
from filelock import FileLock
from huggingface_hub import constants

from rcalab.datasets.check import check
from rcalab.datasets.download import download_rcaeval
from rcalab.datasets.rcaeval_ids import find_blind_ids
from rcalab.datasets.readers.rcaeval_layout import SUITE_SIZES
from rcalab.errors import InputError, StudyStopped
from tests.datasets.builders import list_case_names
from tests.datasets.fake_hub import FakeHub

METRICS = b"time,cart_cpu\n" + b"".join(b"%d,1\n" % time for time in range(1000, 1400))
CASE_FILES = {"inject_time.txt": b"1200", "root_cause.txt": b"cart", "simple_metrics.csv": METRICS}
CASE_NAMES = ["re2ob_cart_cpu_1", "re2ob_cart_cpu_2", "re2ss_cart_cpu_1", "re2tt_cart_cpu_1"]
METRICS_PATH = "re2ss_cart_cpu_1/simple_metrics.csv"
ALERT_PATH = "re2ss_cart_cpu_1/inject_time.txt"


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path_factory):
    server = FakeHub({f"{case}/{name}": content for case in CASE_NAMES for name, content in CASE_FILES.items()})
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # huggingface_hub reads its settings on import, and sends telemetry requests to its default endpoint.
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path_factory.mktemp("hub_cache")))
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # Skips the backoff between retries.
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_first_limits_each_suite(tmp_path):
    directories = download_rcaeval(["re2-ob", "RE2-TT"], tmp_path, 1)
    assert directories == [tmp_path / "re2ob_cart_cpu_1", tmp_path / "re2tt_cart_cpu_1"]
    assert list_case_names(tmp_path) == ["re2ob_cart_cpu_1", "re2tt_cart_cpu_1"]


def test_each_file_is_downloaded_once(hub, tmp_path):
    for first in (1, None, None):
        download_rcaeval(["re2ob"], tmp_path, first)
    assert list_case_names(tmp_path) == ["re2ob_cart_cpu_1", "re2ob_cart_cpu_2"]
    assert len(hub.downloaded_paths) == len(set(hub.downloaded_paths)) == 4


def test_finished_download_passes_check(tmp_path):
    download_rcaeval(["re2-ss"], tmp_path)
    report = check(tmp_path)
    assert report.ok
    assert report.notes == ["re2ss has 1 of its 90 published cases"]


def test_only_telemetry_files_are_downloaded(hub, tmp_path):
    hub.files |= dict.fromkeys(["cases.parquet", "re2ss_cart_cpu_1/../../logs.csv", "re2ss_..\\x_cpu_1/logs.csv"], b"x")
    download_rcaeval(["re2-ss"], tmp_path)
    assert sorted(hub.downloaded_paths) == [ALERT_PATH, METRICS_PATH]


def test_token_is_not_sent(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_placeholder")
    download_rcaeval(["re2-ss"], tmp_path)
    assert {headers["Authorization"] for headers in hub.request_headers} == {None}


def test_interrupted_download_creates_no_case(hub, tmp_path):
    download_rcaeval(["re2-tt"], tmp_path)
    hub.truncated_paths.add(METRICS_PATH)
    with pytest.raises(StudyStopped, match="again to resume"):
        download_rcaeval(["re2-ss"], tmp_path)
    assert list_case_names(tmp_path) == ["re2tt_cart_cpu_1"]
    assert "unfinished downloads, which `rcalab data fetch` resumes: re2ss_cart_cpu_1" in check(tmp_path).notes


def test_interrupted_download_resumes_with_missing_files(hub, tmp_path):
    hub.truncated_paths.add(METRICS_PATH)
    with suppress(StudyStopped):
        download_rcaeval(["re2-ss"], tmp_path)
    hub.truncated_paths.clear()
    hub.downloaded_paths.clear()
    download_rcaeval(["re2-ss"], tmp_path)
    assert hub.downloaded_paths == [METRICS_PATH]
    assert (tmp_path / METRICS_PATH).read_bytes() == METRICS


@pytest.mark.parametrize(
    ("path", "content"), [(ALERT_PATH, b"1201"), (METRICS_PATH, METRICS[::-1])], ids=["git", "lfs"]
)
def test_checksum_mismatch_keeps_file_outside_dataset(hub, tmp_path, path, content):
    hub.corrupt_contents[path] = content
    with pytest.raises(StudyStopped, match=f"{path}: does not match the checksum"):
        download_rcaeval(["re2-ss"], tmp_path)
    assert [kept_path.read_bytes() for kept_path in tmp_path.rglob("*.mismatch")] == [content]
    assert not (tmp_path / path).parent.exists()


def test_mismatched_file_is_downloaded_again(hub, tmp_path):
    hub.corrupt_contents[METRICS_PATH] = METRICS[::-1]
    with suppress(StudyStopped):
        download_rcaeval(["re2-ss"], tmp_path)
    hub.corrupt_contents.clear()
    download_rcaeval(["re2-ss"], tmp_path)
    assert (tmp_path / METRICS_PATH).read_bytes() == METRICS


def test_truncated_local_file_is_replaced(tmp_path):
    download_rcaeval(["re2-ss"], tmp_path)
    (tmp_path / METRICS_PATH).write_bytes(METRICS[:50])
    download_rcaeval(["re2-ss"], tmp_path)
    assert (tmp_path / METRICS_PATH).read_bytes() == METRICS


def test_corrected_alert_time_is_kept(tmp_path):
    download_rcaeval(["re2-ss"], tmp_path)
    (tmp_path / ALERT_PATH).write_bytes(b"1300\n")
    download_rcaeval(["re2-ss"], tmp_path)
    assert (tmp_path / ALERT_PATH).read_bytes() == b"1300\n"


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [(404, b"{}", "404"), (503, b"{}", "503"), (200, b"<html>", "not a list of files"), (200, b"[]", "lists no case")],
)
def test_listing_failure_stops_download(hub, tmp_path, status, body, message):
    hub.listing_status = status
    hub.listing_body = body
    with pytest.raises(StudyStopped, match=message):
        download_rcaeval(["re2-ob"], tmp_path)


@pytest.mark.parametrize(
    ("suites", "first", "message"),
    [
        (["re2-obb"], None, "Did you mean 're2-ob'"),
        (["re4-ob"], None, "no suite 're4-ob'"),
        ([], None, "no suite ''"),
        (["re2-ob"], 0, "first is 0"),
    ],
)
def test_invalid_argument_sends_no_request(hub, tmp_path, suites, first, message):
    with pytest.raises(InputError, match=message):
        download_rcaeval(suites, tmp_path, first)
    assert not hub.request_headers


def test_concurrent_download_is_rejected(hub, tmp_path):
    with FileLock(tmp_path / ".unfinished" / ".lock"), pytest.raises(InputError, match="another download"):
        download_rcaeval(["re2-ob"], tmp_path)
    assert not hub.request_headers


def test_unwritable_directory_is_rejected(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot be written"):
        download_rcaeval(["re2-ob"], tmp_path / "file")


def test_partial_download_stores_blind_ids_of_whole_suite(hub, tmp_path, monkeypatch):
    monkeypatch.setitem(SUITE_SIZES, "re2ob", 2)
    download_rcaeval(["re2-ob"], tmp_path, 1)
    assert sorted(find_blind_ids(list_case_names(tmp_path), [tmp_path]).values()) == ["re2-ob-0001", "re2-ob-0002"]
