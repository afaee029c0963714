"""A scenario, scripted outputs and journal accessors for the tests of the investigator and of reports."""

import json
from functools import cache

import rcalab
from rcalab.journal.events import RequestEvent, RoleEvent
from rcalab.models.messages import Message
from rcalab.models.standin import generate_reply
from tests.support.scripts import create_scripted_model, submit_answer

CAUSE = "paymentservice"
HIGH_LIMITS = {"calls": 100, "usd": 10}


@cache
def load_scenario():
    """Return a simulated incident in which a deploy of CAUSE is the root cause."""
    return rcalab.load("scenarios")["deploy-payment-rounding"]


def create_model(**outputs):
    """Return the stand-in with some outputs replaced.

    Each keyword is an output class name in lower case. Its value is the output's fields, a Message, or a function
    that returns the fields for a request.
    """

    def reply_to_request(request):
        output = outputs.get(request.tools[-1].name.removeprefix("submit_"))
        if output is None:
            return generate_reply(request)
        if isinstance(output, Message):
            return output
        return submit_answer(request, **(output(request) if callable(output) else output))

    model, _ = create_scripted_model(reply_to_request)
    return model


def list_roles(run):
    return [event["role"] for event in run.get_events(RoleEvent)]


def get_first_request(run, agent_name):
    return next(event for event in run.get_events(RequestEvent) if event["seat"] == agent_name)


def get_prompt(run, agent_name):
    return get_first_request(run, agent_name)["added"][0]["text"]


def get_input(run, agent_name, input_name):
    """Return the value that the design passed to `agent_name` as `input_name`."""
    prefix = f"{input_name}: "
    (line,) = [line for line in get_prompt(run, agent_name).splitlines() if line.startswith(prefix)]
    return json.loads(line.removeprefix(prefix))
