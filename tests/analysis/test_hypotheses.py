import pytest

from rcalab.analysis.hypotheses import Contrast
from rcalab.errors import InputError
from rcalab.validation import validate_settings


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"against": "a"}, "compares 'a' with itself"), ({"against": "b", "margin": 10}, "for 10 points write 0.1")],
)
def test_invalid_contrast_is_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        validate_settings(Contrast, {"arm": "a", **settings}, "study")
