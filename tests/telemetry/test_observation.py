import copy

from rcalab.telemetry.observation import Line, build_observation

LINES = [Line("Title"), Line("cart: cpu", ("cart",), ("cpu",)), Line("web: " + "x" * 50, ("web",))]
FULL_TEXT = "[obs-1] Title\ncart: cpu\nweb: " + "x" * 50


def test_text_of_max_length_is_not_truncated():
    assert build_observation("obs-1", LINES, max_chars=len(FULL_TEXT), tool="test") == FULL_TEXT


def test_truncation_keeps_whole_lines():
    observation = build_observation("obs-1", LINES, max_chars=60, tool="test", truncation_hint="Retry.")
    assert observation == "[obs-1] Title\ncart: cpu\n(Cut: 1 more lines. Retry.)"


def test_provenance_excludes_truncated_lines():
    observation = build_observation("obs-1", LINES, max_chars=60, tool="test")
    assert observation.services == {"cart"}
    assert observation.quoted == ("cart", "cpu")


def test_long_title_is_shortened():
    assert build_observation("obs-1", LINES, max_chars=31, tool="test") == "[obs-1] Ti\n(Cut: 2 more lines.)"


def test_copy_keeps_attributes():
    observation = build_observation("obs-1", LINES, max_chars=200, tool="test", arguments={"service": "cart"})
    assert vars(copy.deepcopy(observation)) == vars(observation)
