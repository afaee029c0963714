import pytest

import rcalab


def test_label_that_would_be_redacted_is_refused(tmp_path):
    incident_directory = tmp_path / "incidents" / "first"
    incident_directory.mkdir(parents=True)
    rows = [f"{1_700_000_000 + offset},ann@example.org,ready" for offset in range(-60, 60, 10)]
    (incident_directory / "logs.csv").write_text("\n".join(["time,service,message", *rows]))
    (incident_directory / "incident.yaml").write_text("at: 1700000000")
    (tmp_path / "incidents" / "labels.csv").write_text("incident,service\nfirst,ann@example.org")
    study = {"name": "labels", "dataset": str(tmp_path / "incidents"), "arms": {"digest": {"design": "digest"}}}
    with pytest.raises(rcalab.InputError, match="would be redacted"):
        rcalab.run_study(study, outputs=tmp_path / "outputs")
