import pandas as pd
import pytest

import rcalab
from tests.support.studies import STUDY_DIRECTORY, build_study


@pytest.fixture
def study(dataset_path):
    return build_study(dataset_path, incidents=1)


@pytest.fixture
def results(study):
    return rcalab.run_study(study)


def delete_stored_column(results, column_name):
    path = results.folder / "results.parquet"
    pd.read_parquet(path).drop(columns=column_name).to_parquet(path)


def write_derived_table(results):
    (results.folder / "tables").mkdir()
    (results.folder / "tables/summary.csv").touch()


def test_stored_table_is_read_back(results):
    assert rcalab.open_study(STUDY_DIRECTORY).table.equals(results.table)


@pytest.mark.parametrize(
    ("column_name", "default"),
    [("enforced", True), ("attempt", 0), ("details", "{}"), ("held", []), ("queried", None)],
)
def test_missing_column_gets_default(results, column_name, default):
    delete_stored_column(results, column_name)
    table = rcalab.open_study(STUDY_DIRECTORY).table
    assert list(table[column_name]) == [default]
    assert table.dtypes.equals(results.table.dtypes)
    assert table.drop(columns=column_name).equals(results.table.drop(columns=column_name))


@pytest.mark.parametrize("column_name", ["cost_usd", "digest_top"])
def test_missing_optional_column_is_unknown(results, column_name):
    delete_stored_column(results, column_name)
    assert list(rcalab.open_study(STUDY_DIRECTORY).table[column_name].isna()) == [True]


def test_missing_required_column_is_rejected(results):
    delete_stored_column(results, "correct")
    with pytest.raises(rcalab.InputError, match="lacks the column 'correct'"):
        rcalab.open_study(STUDY_DIRECTORY)


def test_unchanged_results_keep_tables(study, results):
    write_derived_table(results)
    rcalab.run_study(study)
    assert (results.folder / "tables/summary.csv").exists()


def test_changed_results_archive_tables(study, results):
    write_derived_table(results)
    rcalab.run_study(study | {"incidents": 2})
    assert not (results.folder / "tables").exists()
    assert (results.folder / "superseded/1/tables/summary.csv").exists()


def test_ambiguous_variant_is_rejected(study, results):
    rcalab.run_study(study, model={"provider": "standin", "name": "small"})
    with pytest.raises(rcalab.InputError, match=f"several variants.*{results.folder.name}"):
        rcalab.open_study(STUDY_DIRECTORY)
