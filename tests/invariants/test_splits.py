"""An incident never changes side of a split."""

import json
import random
import shutil
from pathlib import Path

import pytest

from rcalab.datasets import load
from rcalab.datasets.splits import list_holdout_incidents, read_split, select_cases, write_split
from rcalab.errors import InputError
from tests.datasets.builders import METRICS_CSV, write_files, write_rcaeval_case
from tests.support.small_dataset import get_seed_range

pytestmark = pytest.mark.usefixtures("project_directory")
SEEDS = get_seed_range(12)
FAULTS = ["cpu", "mem", "disk", "delay"]
SPLIT_PATH = Path("data/ours.split.json")


class EditableDataset:
    """A user's dataset. `names` and `faults` are keyed by a number that no edit changes."""

    def __init__(self):
        self.directory = Path("data/ours").absolute()
        self.names = {}
        self.faults = {}
        for fault in FAULTS * 2:
            self.add_incident(fault)

    def add_incident(self, fault):
        number = len(self.names)
        self.names[number] = f"incident-{number}"
        self.write_telemetry(number, 0)
        self.set_fault(number, fault)
        return number

    def write_telemetry(self, number, value):
        metrics = f"{METRICS_CSV}1700000004,{number},{value}\n"
        write_files(self.directory / self.names[number], metrics_csv=metrics, incident_yaml="at: 1700000002")

    def set_fault(self, number, fault):
        self.faults[number] = fault
        self.write_labels()

    def rename_incident(self, number, name):
        (self.directory / self.names[number]).rename(self.directory / name)
        self.names[number] = name
        self.write_labels()

    def swap_names(self, first, second):
        first_name, second_name = self.names[first], self.names[second]
        self.rename_incident(first, "temporary")
        if first != second:
            self.rename_incident(second, first_name)
        self.rename_incident(first, second_name)

    def copy_to(self, name):
        self.directory = shutil.copytree(self.directory, self.directory.with_name(name))

    def write_labels(self):
        rows = "".join(f"{name},cart,{self.faults[number]}\n" for number, name in self.names.items())
        write_files(self.directory, labels_csv=f"incident,service,fault\n{rows}")

    def select_numbers(self, split):
        names = {case.name for case in select_cases(load(self.directory), split, None)}
        return {number for number, name in self.names.items() if name in names}


@pytest.fixture
def dataset():
    dataset = EditableDataset()
    write_split(load(dataset.directory), 4, set())
    return dataset


def apply_random_edit(dataset, rng, step):
    number, other_number = rng.choices(list(dataset.names), k=2)
    edits = [
        lambda: dataset.add_incident(rng.choice([*FAULTS, f"new{step}"])),
        lambda: dataset.set_fault(number, rng.choice([*FAULTS, f"new{step}"])),
        lambda: dataset.write_telemetry(number, step),
        lambda: dataset.rename_incident(number, f"renamed-{step}"),
        lambda: dataset.swap_names(number, other_number),
        lambda: dataset.copy_to(f"copy-{step}"),
    ]
    rng.choice(edits)()


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_no_sequence_of_edits_changes_a_side(dataset, seed):
    rng = random.Random(seed)
    dev = dataset.select_numbers("dev")
    for step in range(1, 13):
        previous_numbers, previous_dev = set(dataset.names), dev
        apply_random_edit(dataset, rng, step)
        dev = dataset.select_numbers("dev")
        assert dev & previous_numbers == previous_dev
        holdout = dataset.names.keys() - dev
        if {dataset.faults[number] for number in dev} & {dataset.faults[number] for number in holdout}:
            with pytest.raises(InputError, match="not independent of dev"):
                dataset.select_numbers("holdout")
        else:
            assert dataset.select_numbers("holdout") == holdout


def test_dev_incident_relabelled_into_holdout_group_stays_in_dev(dataset, capsys):
    dev, holdout = dataset.select_numbers("dev"), dataset.select_numbers("holdout")
    dataset.set_fault(min(dev), dataset.faults[min(holdout)])
    assert dataset.select_numbers("dev") == dev
    assert f"'incident-{min(dev)}' in dev" in capsys.readouterr().err


def test_incident_added_after_split_keeps_its_first_side(dataset):
    holdout_fault = dataset.faults[min(dataset.select_numbers("holdout"))]
    number = dataset.add_incident("new")
    dev = dataset.select_numbers("dev")
    dataset.set_fault(number, holdout_fault)
    assert number in dev == dataset.select_numbers("dev")


def test_renamed_rcaeval_case_stays_in_holdout():
    for fault in FAULTS:
        write_rcaeval_case(Path("data/suite"), f"re2ob_cart_{fault}_1", logs_csv=fault)
    [name] = write_split(load("data/suite"), 1, set())["holdout"]
    Path("data/suite", name).rename("data/suite/re2ob_web_loss_1")
    assert [case.name for case in select_cases(load("data/suite"), "holdout", None)] == ["re2ob_web_loss_1"]


def test_copy_of_dev_incidents_cannot_be_split_again(dataset):
    dev = dataset.select_numbers("dev")
    dataset.copy_to("subset")
    dataset.names = {number: dataset.names[number] for number in dev}
    dataset.write_labels()
    with pytest.raises(InputError, match=r"split already, by .*ours\.split\.json"):
        write_split(load(dataset.directory), 2, set())


def test_parent_directory_keeps_both_holdouts(dataset):
    for fault in FAULTS:
        write_rcaeval_case(Path("data/suite"), f"re2ob_cart_{fault}_1", logs_csv=fault)
    write_split(load("data/suite"), 1, set())
    expected = {*read_split(load("data/suite"))["holdout"], *read_split(load(dataset.directory))["holdout"]}
    assert {case.name for case in select_cases(load("data"), "holdout", None)} == expected


def test_copies_in_different_groups_are_not_held_out():
    dataset = EditableDataset()
    shutil.copytree(dataset.directory / "incident-0", dataset.directory / "incident-1", dirs_exist_ok=True)
    write_split(load(dataset.directory), 4, set())
    assert dataset.select_numbers("holdout") == {2, 3, 6, 7}


def test_split_without_assignments_gains_them(dataset):
    SPLIT_PATH.write_text(json.dumps(read_split(load(dataset.directory))))
    holdout = dataset.select_numbers("holdout")
    dataset.rename_incident(min(holdout), "renamed")
    dataset.set_fault(min(holdout), "new")
    assert dataset.select_numbers("holdout") == holdout


def test_new_dev_incident_does_not_change_frozen_split(dataset):
    split = read_split(load(dataset.directory))
    assert dataset.add_incident("new") in dataset.select_numbers("dev")
    assert read_split(load(dataset.directory)) == split


def test_holdout_incidents_include_earlier_names(dataset):
    number = min(dataset.select_numbers("holdout"))
    dataset.rename_incident(number, "renamed")
    dataset.select_numbers("holdout")
    assert {f"incident-{number}", "renamed"} <= {name for name, _ in list_holdout_incidents(load(dataset.directory))}


@pytest.mark.parametrize(
    "content",
    [
        "",
        "[]",
        '{"version": 1}',
        '{"version": 1, "dataset": "ours", "dev": {}, "holdout": ["a"]}',
        '{"version": 1, "dataset": "ours", "dev": {"a": "g"}, "holdout": {"a": "g"}}',
    ],
)
def test_damaged_split_file_is_named(dataset, content):
    SPLIT_PATH.write_text(content)
    with pytest.raises(InputError, match=r"ours\.split\.json: is damaged.*Restore it"):
        dataset.select_numbers("dev")
