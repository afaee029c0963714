import dataclasses
import os
import shutil
import subprocess
from html.parser import HTMLParser

import polars as pl
import pytest

import rcalab
from rcalab.journal.events import ObservationEvent
from rcalab.journal.record import RunRecord
from rcalab.views.replay import Timeline, render_inline_replay, render_replay_page
from tests.support.scripts import call_tools_until_forced, create_scripted_model, parse_candidates, submit_answer

pytestmark = pytest.mark.usefixtures("project_directory")
MARKUP = "</script></pre></style>\"'><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"
ALL_DISRUPTIONS = {
    "rate_limit": 0.3,
    "timeout": 0.05,
    "tool_failure": 0.3,
    "invalid_evidence": 0.3,
    "crash": 0.05,
    "malformed": 0.1,
}
ALLOWED_ATTRIBUTES = {"lang", "charset", "http-equiv", "content", "name", "class", "href", "title", "style", "id"}
CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--dump-dom",
]


class ParsedPage(HTMLParser):
    """The `text` of a page, its `elements` as (tag, attributes), and each id's offset in the text."""

    def __init__(self, markup):
        super().__init__()
        self.elements = []
        self.text = ""
        self.offsets_by_id = {}
        self.feed(markup)

    def handle_starttag(self, tag, attribute_pairs):
        attributes = dict(attribute_pairs)
        self.elements.append((tag, attributes))
        if "id" in attributes:
            assert attributes["id"] not in self.offsets_by_id
            self.offsets_by_id[attributes["id"]] = len(self.text)

    def handle_data(self, data):
        self.text += data

    @property
    def tags(self):
        return {tag for tag, _ in self.elements}

    @property
    def link_targets(self):
        return [attributes["href"].removeprefix("#") for tag, attributes in self.elements if tag == "a"]

    def get_anchor_text(self, anchor):
        """Return the text from `anchor` to the next element that has an id."""
        start = self.offsets_by_id[anchor]
        end = min((offset for offset in self.offsets_by_id.values() if offset > start), default=None)
        return self.text[start:end]


def render_text(record):
    return ParsedPage(render_replay_page(record)).text


@pytest.mark.slow
@pytest.mark.parametrize("design", ["digest", "single", "commander", "recommended", "investigator", "sharded"])
@pytest.mark.parametrize("disruptions", [{}, ALL_DISRUPTIONS], ids=["no faults", "faults"])
def test_page_is_complete(shop_incident, design, disruptions):
    run = rcalab.diagnose(shop_incident, design, disruptions=disruptions)
    page = ParsedPage(render_replay_page(run))
    assert set(page.link_targets) <= page.offsets_by_id.keys()
    assert page.text.count("Call ") >= run.totals["calls"]
    assert ("not a language model" in page.text) == (design != "digest")
    for event in run.get_events(ObservationEvent):
        assert event["text"] in page.text


@pytest.mark.slow
def test_claims_link_to_quoted_text(tiny_dataset_directory):
    anchors = []
    for incident in rcalab.load(tiny_dataset_directory):
        for design in ("commander", "recommended"):
            markup = render_replay_page(rcalab.diagnose(incident, design))
            page = ParsedPage(markup)
            for fragment in markup.split('class="claim">')[1:]:
                claim = ParsedPage(fragment.partition("</div>")[0])
                (anchor,) = claim.link_targets
                quote = claim.text.partition(": ")[2].rpartition("[")[0].strip()
                assert quote in page.get_anchor_text(anchor)
                anchors.append(anchor)
    assert {"briefing" in anchor for anchor in anchors} == {True, False}


@pytest.mark.parametrize("is_simulated", [True, False])
def test_simulated_telemetry_is_named(shop_incident, is_simulated):
    start, *events = rcalab.diagnose(shop_incident).events
    text = render_text(RunRecord([start | {"simulated": is_simulated}, *events]))
    assert ("simulated, not real" in text) == is_simulated


def test_specialists_start_when_commander_ends(shop_incident):
    lanes = Timeline(rcalab.diagnose(shop_incident, "commander")).lanes
    assert {lanes[name].start for name in ("metrics", "logs", "traces")} == {lanes["commander"].end}


def test_last_lane_ends_with_run(shop_incident):
    run = rcalab.diagnose(shop_incident, "commander")
    assert max(lane.end for lane in Timeline(run).lanes.values()) == pytest.approx(run.seconds)


def test_forcing_limit_is_named(shop_incident):
    model, _ = create_scripted_model(call_tools_until_forced)
    run = rcalab.diagnose(shop_incident, "single", model=model, limits={"calls": 3})
    assert "must answer: limit on calls" in render_text(run)


def test_failure_is_explained(shop_incident):
    run = rcalab.diagnose(shop_incident, "single", disruptions={"rate_limit": 1})
    text = render_text(run)
    assert "retry throttled (injected)" in text
    assert f"No answer: {run.end['why']}" in text


def test_real_names_appear_only_above_transcript(shop_incident):
    run = rcalab.diagnose(shop_incident, "single", pseudonyms=True)
    header, transcript = render_text(run).split("Handed to the roles")
    for pseudonym, real_name in run.start["names"].items():
        assert f"{pseudonym} {real_name}" in header
    assert run.answer not in transcript


def test_vote_shows_members(shop_incident):
    run = rcalab.diagnose(shop_incident, "recommended")
    text = render_text(run)
    assert [f"Settings of run {run_id}" in text for run_id in run.consulted.values()] == [True] * 3


def test_absent_member_journals_are_named(shop_incident):
    run = rcalab.diagnose(shop_incident, "recommended")
    assert render_text(RunRecord(run.events)).count("is not beside this one") == 3


@pytest.mark.slow
def test_every_journal_prefix_renders(shop_incident):
    events = rcalab.diagnose(shop_incident, "commander", disruptions=ALL_DISRUPTIONS).events
    for event_count in range(1, len(events)):
        assert "The run is unfinished" in render_replay_page(RunRecord(events[:event_count]))


@pytest.fixture
def killed_run(shop_incident):
    """A run with two lost attempts from the ledger: one for its request, and one for another revision's."""
    start, role, request, *_ = rcalab.diagnose(shop_incident, "single").events
    lost = {"event": "lost", "why": "its process ended", "usd": "0.25", "tokens": 9000, "usage": None}
    return RunRecord([start, role, request, lost | {"key": request["key"]}, lost | {"key": "another key"}])


def test_lost_attempt_joins_lane_by_request_key(killed_run):
    timeline = Timeline(killed_run)
    assert [entry.index for entry in timeline.lanes["single"].entries] == [2, 3]
    assert [entry.index for entry in timeline.run_entries] == [4]


def test_lost_attempts_show_charges(killed_run):
    text = render_text(killed_run)
    assert text.count("worst case: 9,000 tokens, $0.25000") == 2
    assert "$0.50000" not in text  # Lost attempts are charged to the cap, not to the run.


@pytest.fixture
def markup_run(shop_incident):
    """A run with MARKUP in its telemetry, and in every field that a model or a design can write."""

    def reply_with_markup(request):
        if len(request.messages) == 1:
            return rcalab.calling(
                ("search_logs", {"text": "document.title"}), ("search_logs", {MARKUP: 1}), (MARKUP, {})
            )
        claim = {"service": MARKUP, "observation": MARKUP, "quote": MARKUP}
        return submit_answer(request, ranking=parse_candidates(request)[:1], summary=MARKUP, claims=[claim])

    @rcalab.design
    async def markup_design(context):
        board = [{MARKUP: [MARKUP, 1, None]}, {"items": {"a": 0.5}}]
        context.note(MARKUP, leader=MARKUP, board=board, empty_values=[[], {}])
        return await context.ask(rcalab.Role("reader", prompt=MARKUP), seat=MARKUP)

    incident = dataclasses.replace(shop_incident, logs=shop_incident.logs.with_columns(message=pl.lit(MARKUP)))
    model, _ = create_scripted_model(reply_with_markup)
    run = rcalab.diagnose(incident, markup_design, model=model)
    assert "<script>" in run.get_events(ObservationEvent)[0]["text"]
    return run


def test_markup_is_escaped(markup_run):
    page = ParsedPage(render_replay_page(markup_run, subtitle=MARKUP))
    assert MARKUP in page.text
    assert page.tags.isdisjoint({"script", "img"})
    assert {name for _, attributes in page.elements for name in attributes} <= ALLOWED_ATTRIBUTES


def test_inline_replay_is_sandboxed(markup_run):
    _, (tag, attributes) = ParsedPage(render_inline_replay(markup_run)).elements
    assert tag == "iframe"
    assert attributes["sandbox"] is None  # Without a value, every restriction applies.
    assert attributes["srcdoc"] == render_replay_page(markup_run, base_url="about:srcdoc")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed.")
def test_browser_executes_no_markup(project_directory, markup_run):
    page_path = project_directory / "page.html"
    page_path.write_text(render_replay_page(markup_run), encoding="utf-8")
    command = [shutil.which("chromium"), *CHROMIUM_FLAGS, f"--user-data-dir={project_directory / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")  # Chromium's sandbox does not start as root.
    dom = subprocess.run([*command, page_path.as_uri()], capture_output=True, check=True, timeout=120).stdout.decode()
    page = ParsedPage(dom)
    assert f"<title>markup_design: run {markup_run.id}</title>" in dom
    assert page.tags.isdisjoint({"script", "img"})
    assert page.text.count(MARKUP) == render_text(markup_run).count(MARKUP) > 5
