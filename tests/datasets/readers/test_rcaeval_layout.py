import pytest

from rcalab.datasets import load
from rcalab.errors import InputError
from tests.datasets.builders import LOGS_HEADER, list_case_names, write_rcaeval_case


@pytest.mark.slow
def test_published_sample_labels(rcaeval_directory):
    cases = load(rcaeval_directory).cases
    assert [(case.name, case.system, case.truth, case.fault) for case in cases] == [
        ("re1ob_adservice_cpu_1", "ob", "adservice", "cpu"),
        ("re1ob_cartservice_delay_3", "ob", "cartservice", "delay"),
        ("re1ss_user_cpu_3", "ss", "user", "cpu"),
        ("re2ob_checkoutservice_cpu_1", "ob", "checkoutservice", "cpu"),
    ]
    assert not any(case.simulated for case in cases)


def test_case_name_is_same_from_every_level(tmp_path):
    directory = write_rcaeval_case(tmp_path, "RE2-TT/ts-order-service_delay/3")
    for level in (tmp_path, directory.parent.parent, directory.parent, directory):
        assert list_case_names(level) == ["re2tt_ts-order-service_delay_3"]


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("RE3-TT/ts-route-service_f3_1/2", "re3tt_ts-route-service_f3_1_2"),
        ("RE3-TT/ts-route-service_f3_1", "re3tt_ts-route-service_f3_1"),
        ("re3tt_ts-route-service_f3_1_2", "re3tt_ts-route-service_f3_1_2"),
        ("RE3-TT (1)/ts-route-service_f3/2", "re3tt_ts-route-service_f3_2"),
        ("RE3-TT/re3tt_ts-route-service_f3_2", "re3tt_ts-route-service_f3_2"),
        ("My data [é]/ts-route-service_f3/2", "my-data-_ts-route-service_f3_2"),
    ],
)
def test_irregular_directory_names_are_parsed(tmp_path, path, name):
    write_rcaeval_case(tmp_path, path)
    [case] = load(tmp_path).cases
    assert case.name == name
    assert case.truth == "ts-route-service"
    assert case.fault == "f3"
    assert case.load().services == ("cart", "web")


def test_repeats_share_a_group(tmp_path):
    for name in ("re2ob_cart_cpu_1", "re2ob_cart_cpu_2", "re2ob_cart_mem_1", "re2ss_cart_cpu_1"):
        write_rcaeval_case(tmp_path, name)
    assert [case.group for case in load(tmp_path).cases] == ["ob/cart/cpu"] * 2 + ["ob/cart/mem", "ss/cart/cpu"]


def test_unrelated_directories_are_ignored(tmp_path):
    for path in ("cart_cpu/1", "cart_cpu/multi-source-data", ".unfinished/re2ob_cart_cpu_2", "__MACOSX/re2ob_a_cpu_1"):
        write_rcaeval_case(tmp_path / "RE2-OB", path)
    (tmp_path / "RE2-OB" / ".DS_Store").write_bytes(b"\0")
    assert list_case_names(tmp_path) == ["re2ob_cart_cpu_1"]


def test_copy_with_more_files_is_used(tmp_path):
    write_rcaeval_case(tmp_path, "RE2-OB/cart_cpu/1")
    write_rcaeval_case(tmp_path, "z/re2ob_cart_cpu_1", logs_csv=LOGS_HEADER + "1700000002,cart,hello\n")
    [incident] = load(tmp_path)
    assert len(incident.logs) == 1


def test_duplicate_unpublished_case_is_rejected(tmp_path):
    write_rcaeval_case(tmp_path, "a/mine_cart_cpu_1")
    write_rcaeval_case(tmp_path, "b/mine_cart_cpu_1")
    with pytest.raises(InputError, match="both the case mine_cart_cpu_1"):
        load(tmp_path)


def test_signature_changes_with_files(tmp_path):
    directory = write_rcaeval_case(tmp_path)
    [case] = load(directory).cases
    signature = case.compute_signature()
    assert case.compute_signature() == signature
    (directory / "logs.csv").write_text(LOGS_HEADER)
    assert case.compute_signature() != signature
