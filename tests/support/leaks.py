"""A defect in pseudonymization, for the tests of the checks that must detect it."""

from dataclasses import replace

from rcalab.telemetry.pseudonyms import Masking, pseudonymize


def disable_renaming(monkeypatch):
    """Make arms with pseudonyms read the original incident, with its real service names."""

    def build_masking(incident, keep_kinds):
        return replace(pseudonymize(incident, keep_kinds), incident=incident)

    monkeypatch.setattr("rcalab.perturbations.incident_view.pseudonymize", build_masking)
    monkeypatch.setattr(Masking, "mask_names", lambda _, value: value)
