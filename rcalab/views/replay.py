"""A run's timeline, and the script-free HTML page that displays it. Both are built from the journal alone."""

import html
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rcalab.caveats import SIMULATED_NOTICE, STANDIN_NOTICE
from rcalab.journal.events import AnswerEvent, ConsultEvent, Event, RequestEvent, RoleEvent, select_events
from rcalab.journal.record import RunRecord, compute_totals, select_latest_consults
from rcalab.journal.store import read_consulted_run
from rcalab.models.spec import is_standin
from rcalab.views.display_text import prepare_for_display
from rcalab.views.templating import render_template

OBSERVATION_ID_PREFIX = re.compile(r"\[(.+?)\]")
FRAME_HEIGHT_PIXELS = 680
BASELINE_FRAME_HEIGHT_PIXELS = 260  # For a run without a model, whose page is short.


@dataclass(frozen=True, kw_only=True)
class TimelineEntry:
    """An event with its index in the journal, and its start and end in seconds on the run's clock."""

    event: Event
    index: int
    start: float
    end: float


@dataclass(frozen=True)
class Lane:
    """One agent's events. `index` is that of `role` in the journal."""

    role: RoleEvent
    index: int
    entries: list[TimelineEntry] = field(default_factory=list)

    @property
    def start(self) -> float:
        return self.role["at"]

    @property
    def end(self) -> float:
        return float(max([self.start, *(entry.end for entry in self.entries)]))

    @property
    def answer(self) -> AnswerEvent | None:
        answers = select_events((entry.event for entry in self.entries), AnswerEvent)
        return answers[-1] if answers else None


class Member(NamedTuple):
    """A consulted run. `timeline` is None if its journal is absent."""

    consult: ConsultEvent
    timeline: Timeline | None


class CitationIndex(NamedTuple):
    """The targets that a page's claims link to."""

    briefing_observations: list[str]  # The text of observations that are only in prompts, such as the digest.
    # By agent name and observation id. The agent None is the fallback for an id that any agent saw.
    anchors: dict[tuple[str | None, str], str]


class Timeline:
    """The events of a run, finished or not, sorted into one lane per agent, with the runs that it consulted."""

    def __init__(self, record: RunRecord) -> None:
        self.record = record = prepare_for_display(record)
        self.start = record.start
        self.end = record.end if record.is_finished else None
        self.totals = compute_totals(record.events)
        self.lanes: dict[str, Lane] = {}
        self.run_entries: list[TimelineEntry] = []  # Notes, and lost attempts at another revision's requests.
        self._assign_lanes()
        self.members: list[Member] = []
        for consult in select_latest_consults(record.events):
            member_record = read_consulted_run(record, consult["run"])
            self.members.append(Member(consult, Timeline(member_record) if member_record else None))

    def _assign_lanes(self) -> None:
        # A lost attempt that was recovered from the ledger has a request key but no agent name.
        agents_by_request_key = {request["key"]: request["seat"] for request in self.record.get_events(RequestEvent)}
        for index, event in enumerate(self.record.events):
            fields: Mapping[str, Any] = event  # Each key that is read below exists in only some event types.
            lane = self.lanes.get(fields.get("seat") or agents_by_request_key.get(fields.get("key", ""), ""))
            lane_end = lane.end if lane else 0.0
            start = fields.get("at", lane_end + fields.get("waited", 0))
            entry = TimelineEntry(event=event, index=index, start=start, end=start + fields.get("seconds", 0))
            if lane:
                lane.entries.append(entry)
            elif event["event"] == "role":
                self.lanes[event["seat"]] = Lane(event, index)
            elif event["event"] in ("note", "lost"):
                self.run_entries.append(entry)

    @property
    def seconds(self) -> float:
        """The run's duration or, if it is unfinished, the time of its latest event."""
        if self.end:
            return self.end["seconds"]
        lane_ends = [lane.end for lane in self.lanes.values()]
        member_ends = [consult["at"] + consult["seconds"] for consult, _ in self.members]
        return max(lane_ends + member_ends, default=0.0)

    @property
    def family(self) -> list[Timeline]:
        """This timeline, and once each those of the runs that it consulted, directly or not."""
        descendants = [timeline for _, member in self.members if member for timeline in member.family]
        return list({timeline.record.id: timeline for timeline in (self, *descendants)}.values())

    @property
    def caveats(self) -> list[str]:
        role_models = [lane.role["model"] for timeline in self.family for lane in timeline.lanes.values()]
        models = {*self.start["models"], *role_models}
        caveats = []
        if any(map(is_standin, models)):
            caveats.append(STANDIN_NOTICE)
        if any(model.startswith("scripted") for model in models):
            caveats.append("A script answered, not a language model.")
        if self.start.get("simulated"):
            caveats.append(SIMULATED_NOTICE)
        if not self.end:
            caveats.append("The run is unfinished: this is its journal so far.")
        return caveats

    def build_citation_index(self) -> CitationIndex:
        """Index the observation events, and the paragraphs of first requests that start with another observation id."""
        anchors: dict[tuple[str | None, str], str] = {
            (None, entry.event["id"]): str(entry.index)
            for lane in self.lanes.values()
            for entry in lane.entries
            if entry.event["event"] == "observation"
        }
        tool_observation_ids = {observation_id for _, observation_id in anchors}
        indices_by_text: dict[str, int] = {}
        for request in self.record.get_events(RequestEvent):
            if request["step"] != 1:
                continue
            for paragraph in request["added"][0]["text"].split("\n\n"):
                match = OBSERVATION_ID_PREFIX.match(paragraph)
                if match and match[1] not in tool_observation_ids:
                    anchor = f"briefing{indices_by_text.setdefault(paragraph, len(indices_by_text))}"
                    anchors[request["seat"], match[1]] = anchor
                    anchors.setdefault((None, match[1]), anchor)
        return CitationIndex(list(indices_by_text), anchors)


def render_replay_page(record: RunRecord, subtitle: str = "", base_url: str = "") -> str:
    """Return the HTML page of `record`. `subtitle` is for what no journal contains, such as the incident's label."""
    return render_template("replay.html.jinja", root=Timeline(record), subtitle=subtitle, base_url=base_url)


def render_inline_replay(record: RunRecord) -> str:
    """Return the page of `record` in an iframe, which isolates its styles and anchors from the notebook's."""
    height = FRAME_HEIGHT_PIXELS if record.start["models"] else BASELINE_FRAME_HEIGHT_PIXELS
    # An iframe inherits its parent's base URL, so a link to an anchor would otherwise load the notebook.
    page = html.escape(render_replay_page(record, base_url="about:srcdoc"))
    return (
        f'<div style="height: {height}px; resize: vertical; overflow: hidden; border: 1px solid #c9ced6">'
        f'<iframe sandbox title="Replay of a run" style="width: 100%; height: 100%; border: 0" srcdoc="{page}">'
        "</iframe></div>"
    )
