import pytest

from rcalab.datasets import load
from rcalab.datasets.dataset import compute_file_signature
from rcalab.errors import InputError


def test_position_name_and_slice_select_same_incident():
    dataset = load("simulated")
    assert dataset[dataset.cases[1].name].fingerprint == dataset[1].fingerprint == dataset[1:3][0].fingerprint


def test_repr_states_that_incidents_are_simulated():
    assert repr(load("simulated")) == "<Dataset 'simulated': 45 incidents, all simulated>"


def test_unknown_name_suggests_closest_case():
    dataset = load("simulated")
    name = dataset.cases[0].name
    with pytest.raises(InputError, match=f"Did you mean '{name}'"):
        dataset[name + "x"]


def test_file_signature_depends_on_file(tmp_path):
    path = tmp_path / "logs.csv"
    path.write_text("a")
    signature = compute_file_signature([path])
    assert compute_file_signature([path]) == signature
    path.write_text("ab")
    assert compute_file_signature([path]) != signature


def test_file_signature_depends_on_context():
    assert compute_file_signature([], "cart") != compute_file_signature([], "web")
