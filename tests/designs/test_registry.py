"""Designs that users register."""

import asyncio
from dataclasses import replace

import pytest
from pydantic import BaseModel

import rcalab
from rcalab.agents.arm import MAX_MEMBERS
from rcalab.designs.registry import get_design
from tests.support.scripts import PRICE, create_scripted_model, read_journal_files

pytestmark = pytest.mark.usefixtures("project_directory")
DESIGN_FILE_TEMPLATE = """
import rcalab

FIRST = rcalab.Role("first", "Find the cause.")
SECOND = rcalab.Role("second", "{prompt}", tools=(), sees=("header", "digest", "opinion"))

@rcalab.design
async def second_opinion(context):  # {comment}
    return await context.ask(SECOND, opinion=await context.ask(FIRST))
"""


class Guess(BaseModel):
    service: rcalab.Service
    is_certain: bool


@pytest.fixture
def run_design_file(project_directory, tiny_dataset_directory):
    """A function that writes the design file, runs it, and returns the result row and the count of new requests."""
    model, requests = create_scripted_model()
    study = {
        "name": "edits",
        "dataset": tiny_dataset_directory,
        "incidents": 1,
        "model": model,
        "designs": ["custom.py"],
        "arms": {"custom": {"design": "second_opinion"}},
    }

    def run_design_file(prompt, comment=""):
        (project_directory / "custom.py").write_text(DESIGN_FILE_TEMPLATE.format(prompt=prompt, comment=comment))
        requests.clear()
        return rcalab.run_study(study).table.iloc[0], len(requests)

    return run_design_file


@pytest.mark.slow
def test_comment_edit_sends_no_request(run_design_file):
    original_row, request_count = run_design_file("Check it.")
    assert request_count == original_row["calls"] == 4
    edited_row, request_count = run_design_file("Check it.", comment="a remark")
    assert request_count == 0
    assert edited_row["cost_usd"] == original_row["cost_usd"]
    assert edited_row["seconds"] == original_row["seconds"]


@pytest.mark.slow
def test_prompt_edit_sends_only_changed_request(run_design_file):
    run_design_file("Check it.")
    edited_row, request_count = run_design_file("Doubt it.")
    assert request_count == 1
    assert edited_row["calls"] == 4


@pytest.mark.slow
def test_reverted_edit_reuses_original_run(run_design_file):
    original_row, _ = run_design_file("Check it.")
    original_journals = read_journal_files("outputs")
    run_design_file("Doubt it.")
    reverted_row, request_count = run_design_file("Check it.")
    assert request_count == 0
    assert reverted_row["run"] == original_row["run"]
    assert original_journals.items() <= read_journal_files("outputs").items()


def test_stale_run_is_detected_without_source_change(shop_incident):
    state = {"index": 0}

    @rcalab.design(model_free=True)
    async def stateful(context):
        return rcalab.Diagnosis(ranking=[context.incident.services[state["index"]]])

    runs = []
    for index in (0, 1, 0):
        state["index"] = index
        runs.append(rcalab.diagnose(shop_incident, stateful))
        assert runs[-1].answer == shop_incident.services[index]
    assert runs[0].id == runs[2].id != runs[1].id


@pytest.fixture
def guessing_design():
    @rcalab.design
    async def guessing(context, *, tries: int = 2):
        role = rcalab.Role("guesser", "Guess.", tools=(), output=Guess)
        guesses = await asyncio.gather(*(context.ask(role) for _ in range(tries)))
        return rcalab.Diagnosis(ranking=[guess.service for guess in guesses])

    return guessing


def test_design_receives_options(shop_incident, guessing_design):
    assert rcalab.diagnose(shop_incident, guessing_design, tries=3).totals["calls"] == 3


def test_unknown_option_is_rejected(shop_incident, guessing_design):
    with pytest.raises(rcalab.InputError, match="Did you mean 'tries'"):
        rcalab.diagnose(shop_incident, guessing_design, trys=3)


def test_perturbations_apply_to_custom_design(shop_incident, guessing_design):
    model, requests = create_scripted_model()
    run = rcalab.diagnose(shop_incident, guessing_design, model=model, pseudonyms=True, temperature=0.5)
    assert run.answer in shop_incident.services
    assert [request.temperature for request in requests] == [0.5, 0.5]
    assert not any(name in request.messages[0].text for request in requests for name in shop_incident.services)


@pytest.mark.parametrize(("member_count", "expected"), [(None, (0, MAX_MEMBERS)), ((2, 3), (2, 3))])
def test_member_count_is_registered(member_count, expected):
    @rcalab.design(model_free=True, member_count=member_count)
    async def ensemble(context):
        raise NotImplementedError

    assert get_design("ensemble").member_count == expected


def test_built_in_name_is_reserved():
    with pytest.raises(rcalab.InputError, match="already has a design called 'single'"):

        @rcalab.design
        async def single(context):
            raise NotImplementedError


def test_design_exception_is_a_result(shop_incident):
    @rcalab.design
    async def faulty(context):
        await context.ask(rcalab.Role("agent", "Look."))
        return 1 / 0

    run = rcalab.diagnose(shop_incident, faulty)
    assert run.status == "crashed"
    assert run.end["why"] == "ZeroDivisionError: division by zero"
    assert run.totals["calls"] == 3


def test_library_exception_propagates(shop_incident, monkeypatch):
    @rcalab.design
    async def correct(context):
        return await context.ask(rcalab.Role("agent", "Look."))

    monkeypatch.setattr(rcalab.Tools, "call", None)
    with pytest.raises(TypeError, match="not callable"):
        rcalab.diagnose(shop_incident, correct)


def test_design_cannot_suppress_study_stop(shop_incident):
    @rcalab.design
    async def suppressing(context):
        try:
            return await context.ask(rcalab.Role("agent", "Look."))
        except Exception:
            return rcalab.Diagnosis(ranking=context.digest.ranking)

    model, _ = create_scripted_model(price=PRICE)
    with pytest.raises(rcalab.StudyStopped, match="cap"):
        rcalab.diagnose(shop_incident, suppressing, model=model, cap_usd=0)


def test_priced_role_model_requires_cap(shop_incident):
    model, requests = create_scripted_model(price=PRICE)

    @rcalab.design
    async def priced(context):
        return await context.ask(rcalab.Role("agent", "Look.", model=model))

    with pytest.raises(rcalab.InputError, match="cap"):
        rcalab.diagnose(shop_incident, priced)
    assert requests == []


@pytest.mark.slow
def test_contracts_flag_duplicate_roles():
    original = rcalab.Role("original", "Look.")
    duplicate = replace(original, name="duplicate", prompt="Look harder.")
    critic = replace(original, name="critic", tools=())

    @rcalab.design
    async def redundant(context):
        return (await context.ask_each([original, duplicate, critic]))[0]

    duplicates = rcalab.contracts(redundant)["same_contract_as"].to_dict()
    assert duplicates == {"original": "duplicate", "duplicate": "original", "critic": ""}


@pytest.mark.slow
def test_commander_contracts_are_distinct():
    table = rcalab.contracts("commander")
    assert set(table.index) == {"commander", "metrics", "logs", "traces", "skeptic", "adjudicator"}
    assert not table["same_contract_as"].any()
