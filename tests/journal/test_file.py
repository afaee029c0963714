from contextlib import closing

import pytest

from rcalab.errors import InputError
from rcalab.journal.file import JournalWriter, has_end_event, read_journal

START = {
    "event": "start",
    "version": 1,
    "run": "r",
    "incident": "i",
    "settings": {},
    "attempt": 0,
    "simulated": True,
    "models": [],
    "names": {},
    "started": 0.5,
}
NOTE = {"event": "note", "number": 1, "title": "é", "leader": None, "at": 0.5, "data": {}}
END = {"event": "end", "status": "ok"}
# 0.1.0 writes the same bytes for these events.
FINISHED_JOURNAL = (
    '{"event":"start","version":1,"run":"r","incident":"i","settings":{},'
    '"attempt":0,"simulated":true,"models":[],"names":{},"started":0.5}\n'
    '{"event":"note","number":1,"title":"é","leader":null,"at":0.5,"data":{}}\n'
    '{"event":"end","status":"ok","checksum":"2178ef56f4516c15"}\n'
).encode()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal.jsonl"


def append_events(path, *events):
    with closing(JournalWriter(path)) as writer:
        for event in events:
            writer.append(event)


def test_written_bytes(path):
    append_events(path, START, NOTE, END)
    assert path.read_bytes() == FINISHED_JOURNAL


@pytest.mark.parametrize("line_ending", [b"\n", b"\r\n"])
def test_finished_journal_is_read(path, line_ending):
    path.write_bytes(FINISHED_JOURNAL.replace(b"\n", line_ending))
    assert read_journal(path) == [START, NOTE, END]
    assert has_end_event(path)


def test_event_is_readable_before_close(path):
    with closing(JournalWriter(path)) as writer:
        writer.append(START)
        assert read_journal(path) == [START]


def test_memory_writer_keeps_events():
    writer = JournalWriter(None)
    writer.append(START)
    writer.append(END)
    assert writer.events == [START, END]


def test_resumed_writer_loads_events(path):
    append_events(path, START, NOTE)
    with closing(JournalWriter(path)) as writer:
        assert writer.events == [START, NOTE]


def test_resumed_writer_skips_duplicates(path):
    append_events(path, START, NOTE)
    append_events(path, START, NOTE, END)
    assert path.read_bytes() == FINISHED_JOURNAL


@pytest.mark.parametrize("invalid_line", [b'{"event":"call","seat":"to', b"[1]", b'{"case_id":"a"}', b"\xff\x00"])
def test_resume_after_invalid_line(path, invalid_line):
    append_events(path, START)
    content = path.read_bytes() + invalid_line
    path.write_bytes(content)
    append_events(path, NOTE, END)
    assert read_journal(path) == [START, NOTE, END]
    assert path.read_bytes().startswith(content)


@pytest.mark.parametrize(
    "content",
    [
        FINISHED_JOURNAL.replace(b"title", b"text"),
        FINISHED_JOURNAL.replace(b'"ok"', b'"time"'),
        FINISHED_JOURNAL.replace(b'"start"', b'"start" '),
        b"\n".join(FINISHED_JOURNAL.splitlines()[::2]),
        FINISHED_JOURNAL + b'{"event":"note"}\n',
    ],
    ids=["edited event", "edited outcome", "added space", "deleted event", "appended event"],
)
def test_modified_journal_is_rejected(path, content):
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"journal\.jsonl: changed after its run ended"):
        read_journal(path)


def test_invalid_event_in_unfinished_journal_is_rejected(path):
    append_events(path, START, {"event": "note"})
    with pytest.raises(InputError, match="event 2 is damaged"):
        read_journal(path)


def test_newer_format_is_rejected(path):
    append_events(path, START | {"version": 99})
    with pytest.raises(InputError, match=r"journal\.jsonl: has format 99"):
        read_journal(path)


def test_unfinished_journal_has_no_end_event(path):
    assert not has_end_event(path)
    append_events(path, START, NOTE)
    assert not has_end_event(path)
