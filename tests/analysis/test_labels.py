import math

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.inter_rater import cohens_kappa

from rcalab.analysis import kappa
from rcalab.errors import InputError
from tests.support.synthetic_results import build_results, build_row, generate_results


@pytest.fixture(scope="module")
def results():
    return generate_results(12, arms=("first_arm", "second_arm"))


@pytest.fixture
def sheet_path(results, tmp_path):
    return results.label_sheet(tmp_path / "sheet.csv")


@pytest.fixture
def labelled_sheet(results, sheet_path):
    """The sheet's rows, with the rule-based classes as labels."""
    sheet = pd.read_csv(sheet_path)
    return sheet.assign(label=sheet["id"].map(results.labels()))


def test_sheet_hides_arms(sheet_path):
    assert "_arm" not in sheet_path.read_text(encoding="utf-8")


def test_new_sheet_has_no_labels(results, sheet_path):
    assert results.labels(sheet_path) == {}


def test_sheet_lists_every_miss_in_id_order(results, labelled_sheet):
    miss_ids = list(results.labels())
    assert len(miss_ids) == len(results.failures()) > 2
    assert labelled_sheet["id"].tolist() == sorted(miss_ids) != miss_ids


@pytest.mark.slow
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_reformatted_sheet_is_read(results, labelled_sheet, sheet_path, separator):
    labels = " " + labelled_sheet["label"].str.title().str.replace(" ", "_")
    sheet = labelled_sheet.assign(label=labels, comment="x").iloc[::-1, ::-1].rename(columns=str.upper)
    text = sheet.to_csv(sep=separator, index=False, lineterminator="\r\n")
    sheet_path.write_bytes(f"My labels\r\n\r\n{text}\r\n".encode("utf-8-sig"))
    assert results.labels(sheet_path) == results.labels()


def test_agreement_with_rules(results, labelled_sheet, sheet_path):
    labelled_sheet.to_csv(sheet_path, index=False)
    agreement = results.labeller_agreement(me=sheet_path)
    assert agreement.to_dict("index") == {("rules", "me"): {"misses": len(labelled_sheet), "kappa": 1}}


@pytest.mark.parametrize(
    ("corrupt_sheet", "message"),
    [
        (lambda sheet: sheet.assign(label="caler blamed"), "Did you mean 'caller blamed'"),
        (lambda sheet: sheet.assign(id="m1"), "'m1' is not the id"),
        (lambda sheet: pd.concat([sheet.assign(label="other"), sheet.assign(label="no answer")]), "labelled both"),
        (lambda sheet: sheet.drop(columns="label"), "needs the columns"),
    ],
)
def test_invalid_sheet_is_rejected(results, labelled_sheet, sheet_path, corrupt_sheet, message):
    corrupt_sheet(labelled_sheet).to_csv(sheet_path, index=False)
    with pytest.raises(InputError, match=message):
        results.labels(sheet_path)


def test_rewriting_sheet_keeps_labels(results, labelled_sheet, sheet_path):
    labelled_sheet.to_csv(sheet_path, index=False)
    results.label_sheet(sheet_path)
    assert results.labels(sheet_path) == results.labels()


@pytest.mark.slow
def test_other_study_cannot_overwrite_labels(results, labelled_sheet, sheet_path):
    labelled_sheet.to_csv(sheet_path, index=False)
    with pytest.raises(InputError, match="already contains labels"):
        generate_results(20).label_sheet(sheet_path)
    assert results.labels(sheet_path) == results.labels()


def test_sheet_without_misses(tmp_path):
    results = build_results([build_row(0)])
    assert results.labels(results.label_sheet(tmp_path / "sheet.csv")) == {}


def test_kappa_matches_statsmodels():
    a, b = np.random.default_rng(0).integers(3, size=(2, 60))
    assert kappa(a, b) == pytest.approx(cohens_kappa(pd.crosstab(a, b).to_numpy()).kappa)


def test_kappa_aligns_mappings_by_key():
    assert kappa({"x": "p", "y": "q", "z": "p", "w": "p"}, {"y": "q", "x": "p", "w": ""}) == 1


def test_kappa_of_single_class_is_nan():
    assert math.isnan(kappa(["p", "p"], ["p", "p"]))


def test_kappa_rejects_unequal_lengths():
    with pytest.raises(InputError, match="a has 1 labels and b has 2"):
        kappa(["p"], ["p", "q"])
