import polars as pl
import pytest

from rcalab.datasets import load
from rcalab.datasets.readers import custom
from rcalab.errors import InputError
from rcalab.telemetry.digest import digest
from tests.datasets.builders import write_files

ALERT_TIME = "2024-03-01T12:00:00Z"
METRICS = "time,cart_cpu,web_cpu\n1709294370,1.125,2.250\n1709294430,9.125,2.250\n"
AMBIGUOUS_TSV = METRICS.replace(",", "\t").replace(".", ",")
EXPECTED_ROWS = [
    (-30, "cart", "cpu", 1.125),
    (30, "cart", "cpu", 9.125),
    (-30, "web", "cpu", 2.25),
    (30, "web", "cpu", 2.25),
]


@pytest.mark.parametrize(
    "content",
    [
        METRICS,
        METRICS.replace(",", ";"),
        METRICS.replace(",", ";").replace(".", ","),
        "Exported:,today\n\n" + METRICS.upper().replace("\n", "\ns,%,%\n", 1) + "Total,10.25,4.5\n",
    ],
    ids=["clean", "semicolons", "decimal commas", "title, units and totals"],
)
def test_csv_variants_give_same_rows(tmp_path, content):
    assert (
        custom.read_incident(write_files(tmp_path, metrics_csv=content), ALERT_TIME).metrics.drop("labels").rows()
        == EXPECTED_ROWS
    )


def test_ambiguous_comma_is_rejected(tmp_path):
    write_files(tmp_path, metrics_tsv=AMBIGUOUS_TSV)
    with pytest.raises(InputError, match=r"metrics\.tsv: column 'cart_cpu': '1,125' may have a decimal comma"):
        custom.read_incident(tmp_path, ALERT_TIME)


def test_decimal_setting_resolves_ambiguous_comma(tmp_path):
    write_files(tmp_path, metrics_tsv=AMBIGUOUS_TSV, incident_yaml="decimal: ','")
    assert custom.read_incident(tmp_path, ALERT_TIME).metrics.drop("labels").rows() == EXPECTED_ROWS


@pytest.mark.parametrize(
    "at", [ALERT_TIME, "2024-03-01 12:00:00", "2024-03-01T13:00:00+01:00", "1709294400", "'1709294400000'"]
)
def test_alert_time_is_read_from_settings(tmp_path, at):
    write_files(tmp_path, metrics_csv=METRICS, incident_yaml=f"at: {at}")
    assert custom.read_incident(tmp_path).metrics.drop("labels").rows() == EXPECTED_ROWS


def test_at_overrides_settings(tmp_path):
    write_files(tmp_path, metrics_csv=METRICS, incident_yaml=f"at: {ALERT_TIME}")
    assert custom.read_incident(tmp_path, "1709294410").metrics["time"][0] == -40


def test_names_are_read_from_settings(tmp_path):
    write_files(tmp_path, metrics_csv=METRICS, incident_yaml="application: shop\naliases: {Cart: [basket], web: site}")
    incident = custom.read_incident(tmp_path, ALERT_TIME)
    assert incident.aliases == {"cart": ("basket",), "web": ("site",)}
    assert incident.application == ("shop",)


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "method"), [("csv", "csv"), ("JSONL", "ndjson"), ("parquet", "parquet")])
def test_incident_round_trips_through_file_format(tmp_path, suffix, method):
    original = load("simulated")[0]
    for name, table in original.tables.items():
        absolute_table = table.with_columns(time=(pl.col("time") * 1e6).round().cast(pl.Int64) + 1_709_294_400_000_000)
        getattr(absolute_table, f"write_{method}")(tmp_path / f"{name}.{suffix}")
    incident = custom.read_incident(tmp_path, ALERT_TIME)
    assert len(incident.metrics) + incident.dropped.get("metrics: no value", 0) == len(original.metrics)
    assert len(incident.logs) == len(original.logs)
    assert len(incident.spans) == len(original.spans)
    assert digest(incident).ranking[0] == digest(original).ranking[0]
    assert incident.spans["duration"].sum() == pytest.approx(original.spans["duration"].sum())


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"README_md": "Notes"}, "contains no telemetry"),
        ({"metrics_csv": ""}, r"metrics\.csv: no rows"),
        ({"incident_yaml": "", "incident_yml": ""}, "contains both"),
        ({"metrics_csv": METRICS, "notes_txt": "Call Ana"}, r"notes\.txt.*ignore: \['notes.txt'\]"),
        ({"metrics_csv": METRICS}, r"metrics\.csv: column 'time'.*--at"),
        ({"metrics_csv": METRICS, "incident_yaml": "at: 1709298000"}, r"metrics\.csv: column 'time'.*outside the data"),
        ({"metrics_csv": METRICS, "incident_yaml": "at: 2024-03-01"}, r"incident\.yaml.*not a date and time"),
        ({"metrics_csv": METRICS, "incident_yaml": "alias: {}"}, "Did you mean 'aliases'"),
        ({"metrics_csv": METRICS, "incident_yaml": f"at: {ALERT_TIME}\naliases: {{kart: x}}"}, "Did you mean 'cart'"),
    ],
)
def test_invalid_incident_is_rejected(tmp_path, contents, message):
    with pytest.raises(InputError, match=message):
        custom.read_incident(write_files(tmp_path, **contents))


@pytest.fixture
def dataset_directory(tmp_path):
    for name in ("007", "cafe\u0301"):
        write_files(tmp_path / name, metrics_csv=METRICS, incident_yaml=f"at: {ALERT_TIME}")
    return tmp_path


def test_directory_without_labels_is_not_a_dataset(dataset_directory):
    assert not custom.is_dataset(dataset_directory)


def test_labels_define_cases(dataset_directory):
    write_files(dataset_directory, labels_csv="\ufeffIncident;Service;Fault;Group\ncafé;Web;CPU;\n007;cart;;\n")
    cases = load(dataset_directory).cases
    assert [(case.name, case.truth, case.fault, case.group) for case in cases] == [
        ("007", "cart", "unknown", "007"),
        ("café", "web", "cpu", "own/web/cpu"),
    ]
    assert cases[1].load().metrics.drop("labels").rows() == EXPECTED_ROWS


def test_signature_changes_with_settings_file(dataset_directory):
    [case] = load(write_files(dataset_directory, labels_csv="incident,service\n007,cart\n")).cases
    signature = case.compute_signature()
    write_files(dataset_directory / "007", incident_yaml="at: 1709294410")
    assert case.compute_signature() != signature


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("7,cart", "no directory for the incident '7'"),
        ("..,cart", "no directory for the incident"),
        ("007,kart", "'kart' is not in the telemetry of '007'. Did you mean 'cart'"),
        ("007,cart\n007,web", "two rows"),
        ("007,", "has no service"),
        ("", "has no rows"),
    ],
)
def test_invalid_labels_are_rejected(dataset_directory, rows, message):
    write_files(dataset_directory, labels_csv=f"incident,service\n{rows}\n")
    with pytest.raises(InputError, match=rf"labels\.csv.*{message}"):
        custom.list_cases(dataset_directory)[0].load()
