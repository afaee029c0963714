import pytest

from rcalab.datasets.check import check
from tests.datasets.builders import METRICS_CSV, write_files, write_rcaeval_case


@pytest.mark.parametrize(
    "expected_text",
    [
        "rows: metrics 8\n",
        "no logs in 1 incident (re2ob_cart_cpu_1)",
        "metrics: torn row: 1 in 1 incident",
        "re2ob has 1 of its 90",
        "multi-source-data: its name is not a label",
        "Usable: 1 of 1.",
    ],
)
def test_report_describes_usable_dataset(tmp_path, expected_text):
    write_rcaeval_case(tmp_path, "RE2-OB/cart_cpu/1", simple_metrics_csv=METRICS_CSV + "4\n")
    write_rcaeval_case(tmp_path, "RE2-OB/cart_cpu/multi-source-data")
    report = check(tmp_path)
    assert report.ok
    assert expected_text in str(report)


def test_report_lists_every_unusable_case(tmp_path):
    write_rcaeval_case(tmp_path, "re2ob_cart_cpu_1", inject_time_txt="9")
    write_rcaeval_case(tmp_path, "re2ob_cart_cpu_2")
    write_rcaeval_case(tmp_path, "re2ob_db_cpu_1")
    report = check(tmp_path)
    assert not report.ok
    assert list(report.problems) == ["re2ob_cart_cpu_1", "re2ob_db_cpu_1"]
    assert "inject_time.txt" in str(report)
    assert "'db', is not among the services" in str(report)
    assert str(report).endswith("Usable: 1 of 3.")


def test_report_abbreviates_long_incident_lists(tmp_path):
    for repeat in range(1, 5):
        write_rcaeval_case(tmp_path, f"a_cart_cpu_{repeat}")
    assert "no logs in 4 incidents (a_cart_cpu_1, a_cart_cpu_2, a_cart_cpu_3, ...)" in str(check(tmp_path))


def test_lower_case_label_matches_mixed_case_service(tmp_path):
    for name in ("monday", "tuesday"):
        write_files(tmp_path / name, metrics_csv="time,service,metric,value\n-5,CartService,cpu,1\n5,CartService,cpu,2")
    write_files(tmp_path, labels_csv="incident,service,fault\nmonday,cartservice,cpu\ntuesday,CartService,cpu\n")
    report = check(tmp_path)
    assert report.ok
    assert len({case.group for case in report.dataset.cases}) == 1
