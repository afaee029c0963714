"""A made-up dataset of CSV files that loads in milliseconds."""

import os
from pathlib import Path

SERVICES = ("cart", "stock", "web")
FAULTS = ("cpu", "memory", "disk")


def get_seed_range(default_count):
    return range(int(os.environ.get("RCALAB_TEST_SEEDS", default_count)))


def write_incident(directory, root_cause, level=90):
    """Write metrics and logs in which `root_cause` rises to `level` after the alert."""
    directory.mkdir(parents=True, exist_ok=True)
    metrics = ["time,service,metric,value"]
    logs = ["time,service,level,message"]
    for time in range(-300, 120, 15):
        for service in SERVICES:
            is_faulty = service == root_cause and time >= 0
            metrics.append(f"{time},{service},cpu,{level if is_faulty else 10 + time % 2}")
            logs.append(f"{time},{service},{'ERROR,pool exhausted' if is_faulty else 'INFO,request served'}")
    (directory / "metrics.csv").write_text("\n".join(metrics))
    (directory / "logs.csv").write_text("\n".join(logs))
    (directory / "incident.yaml").write_text("application: [shop]")


def write_dataset(directory="data/small", incident_count=3):
    """Write up to nine incidents, each in a group of its own, and return `directory`."""
    labels = ["incident,service,fault"]
    for index in range(incident_count):
        root_cause = SERVICES[index % len(SERVICES)]
        name = f"{Path(directory).name}{index}"
        write_incident(Path(directory, name), root_cause, level=90 + index + len(name))
        labels.append(f"{name},{root_cause},{FAULTS[index // len(SERVICES)]}")
    Path(directory, "labels.csv").write_text("\n".join(labels))
    return directory
