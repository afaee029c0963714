import ipaddress
import os
import socket
import tarfile
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from filelock import FileLock

from rcalab.cli import main
from rcalab.datasets import load, simulator
from rcalab.models.standin import generate_reply
from tests.fakes.server import FakeServer
from tests.support.paths import REPOSITORY_ROOT

REAL_DATA_DIRECTORY = Path(os.environ.get("RCALAB_TEST_DATA", REPOSITORY_ROOT.parent / "shared" / "data"))
PROVIDER_VARIABLES = ("GEMINI_API_KEY", "GOOGLE_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL")


def is_loopback(host):
    try:
        return host in (None, "localhost") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch):
    """Unset the providers' API keys and URLs, and fail a test that resolves any host other than the loopback."""
    for variable in PROVIDER_VARIABLES:
        monkeypatch.delenv(variable, raising=False)
    getaddrinfo = socket.getaddrinfo

    def resolve_loopback_host(host, *args, **kwargs):
        host_name = host.decode() if isinstance(host, bytes) else host
        if not is_loopback(host_name):
            pytest.fail(f"The test tried to resolve {host_name}, which is not a loopback address.")
        return getaddrinfo(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_host)


def extract_real_data(tmp_path_factory, archive_name, directory_name):
    """Extract `archive_name` once for all xdist workers, and return its directory. Skips the test if it is absent."""
    archive_path = REAL_DATA_DIRECTORY / archive_name
    if not archive_path.exists():
        pytest.skip(f"The real data ({archive_name}) is absent. Set RCALAB_TEST_DATA to the directory that holds it.")
    base_directory = tmp_path_factory.getbasetemp()
    shared_directory = base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory
    with FileLock(shared_directory / f"{directory_name}.lock"):
        if not (shared_directory / directory_name).exists():
            with tarfile.open(archive_path) as archive:
                archive.extractall(shared_directory, filter="data")
    return shared_directory / directory_name


@pytest.fixture(scope="session")
def nezha_directory(tmp_path_factory):
    return extract_real_data(tmp_path_factory, "nezha-48.tar.xz", "nezha")


@pytest.fixture(scope="session")
def exports_directory(tmp_path_factory):
    return extract_real_data(tmp_path_factory, "telemetry-exports.tar.xz", "exports")


@pytest.fixture(scope="session")
def cloud_opsbench_directory(tmp_path_factory):
    return extract_real_data(tmp_path_factory, "cloud-opsbench-35.tar.xz", "cloud-opsbench")


@pytest.fixture(scope="session")
def petshop_directory(tmp_path_factory):
    return extract_real_data(tmp_path_factory, "petshop-34.tar.xz", "petshop")


@pytest.fixture(scope="session")
def rcaeval_directory(tmp_path_factory):
    return extract_real_data(tmp_path_factory, "rcaeval-samples.tar.xz", "rcaeval")


@pytest.fixture
def project_directory(tmp_path, monkeypatch):
    """Make an empty project the working directory, and shorten the backoff between retries."""
    (tmp_path / "params").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rcalab.agents.retry.INITIAL_BACKOFF_SECONDS", 0.002)
    return tmp_path


@pytest.fixture(scope="session")
def shop_incident():
    """Return a small simulated incident with metrics, logs and spans."""
    incidents = (case.load() for case in simulator.list_cases(9, system="shop"))
    return next(incident for incident in incidents if incident.spans.height and incident.logs.height)


@pytest.fixture(scope="session")
def tiny_dataset_directory(tmp_path_factory):
    """Return a directory with four small simulated incidents in RCAEval's layout."""
    directory = tmp_path_factory.mktemp("data") / "tiny"
    simulator.write(directory, incidents=4, system="shop", spans=3000, logs=1000)
    return directory


@pytest.fixture(scope="session")
def tiny_dataset(tiny_dataset_directory):
    """Return the dataset in `tiny_dataset_directory`. Each of its incidents is loaded at most once."""
    dataset = load(tiny_dataset_directory)
    return replace(dataset, cases=tuple(replace(case, load=cache(case.load)) for case in dataset.cases))


@pytest.fixture
def dataset_path(project_directory, tiny_dataset_directory, tiny_dataset, monkeypatch):
    """Return `tiny_dataset_directory` as a string, for which studies in this process use `tiny_dataset`.

    Otherwise a study on it spends most of its time loading and analysing the same incidents again.
    """
    path = str(tiny_dataset_directory)
    monkeypatch.setattr("rcalab.study.selection.load", lambda source: tiny_dataset if source == path else load(source))
    return path


@pytest.fixture
def start_server(monkeypatch):
    """Return a function that starts a fake provider and sets its variables. A protocol violation fails the test."""
    servers = []
    with ExitStack() as stack:

        def start_fake_server(provider="compatible", policy=generate_reply, **settings):
            server = stack.enter_context(FakeServer(provider, policy, **settings))
            servers.append(server)
            for variable, value in server.env.items():
                monkeypatch.setenv(variable, value)
            return server

        yield start_fake_server
    assert [violation for server in servers for violation in server.violations] == []


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """Return a function that runs the CLI in this process, and returns its exit status, stdout and stderr."""

    def run_arguments(*arguments):
        monkeypatch.setattr("sys.argv", ["rcalab", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run_arguments


@pytest.fixture
def run_command(run_cli):
    """Return a function that runs the CLI in this process, asserts exit status 0 and returns stdout."""

    def run_arguments(*arguments):
        status, stdout, stderr = run_cli(*arguments)
        assert status == 0, stdout + stderr
        return stdout

    return run_arguments


@pytest.fixture
def run_failing_command(run_cli):
    """Return a function that runs the CLI in this process, asserts `expected_status` and returns stderr."""

    def run_arguments(*arguments, expected_status=2):
        status, stdout, stderr = run_cli(*arguments)
        assert status == expected_status, stdout + stderr
        return stderr

    return run_arguments
