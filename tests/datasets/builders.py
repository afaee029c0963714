"""Writes the files that the dataset tests read."""

from rcalab.datasets import load

ALERT_TIME = 1_700_000_002
METRICS_CSV = "time,cart_cpu,web_cpu\n1700000000,1,2\n1700000001,1,2\n1700000002,9,2\n1700000003,9,2\n"
LOGS_HEADER = "timestamp,container_name,message\n"


def write_files(directory, **contents):
    """Write text or bytes into `directory`, and return it. `logs_csv=...` writes logs.csv, and None writes nothing."""
    directory.mkdir(parents=True, exist_ok=True)
    for keyword, content in contents.items():
        if content is not None:
            file_name = ".".join(keyword.rsplit("_", 1))
            (directory / file_name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory


def write_rcaeval_case(root, relative_path="re2ob_cart_cpu_1", **contents):
    """Write a valid case with metrics only, and return its directory. `contents` overrides files, as in write_files."""
    defaults = {"inject_time_txt": str(ALERT_TIME), "simple_metrics_csv": METRICS_CSV}
    return write_files(root / relative_path, **defaults | contents)


def list_case_names(directory):
    return [case.name for case in load(directory).cases]
