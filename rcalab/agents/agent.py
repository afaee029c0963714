"""The agent loop, which runs any role of any design."""

from collections.abc import Mapping, Sequence
from typing import Any

import orjson
from pydantic import BaseModel, ValidationError

from rcalab.agents.budget import BudgetRequest
from rcalab.agents.conversation import Conversation
from rcalab.agents.grounding import EvidenceIndex, find_instances
from rcalab.agents.model_client import ModelClient
from rcalab.agents.prompts import build_header, build_system_prompt, build_tool_schemas
from rcalab.agents.request_sender import StepRequest
from rcalab.agents.role import Claim, NoAnswer, Role, build_output_schema
from rcalab.agents.scope import RunScope
from rcalab.errors import format_suggestion
from rcalab.files import encode_json, fingerprint
from rcalab.journal.events import CheckedClaim, GapEvent, StepResult, ToolCallFields
from rcalab.models.messages import Message, Reply, ToolCall, decode_reply
from rcalab.models.spec import ModelSpec
from rcalab.telemetry.digest import digest
from rcalab.telemetry.observation import Observation
from rcalab.telemetry.tools import ToolFailure, Tools
from rcalab.telemetry.tools.catalog import TOOLS

MAX_SUBMISSIONS = 2  # The first, and one repair.
MAX_IDLE_TURNS = 3  # Consecutive replies without a usable call, after which the agent has failed.
MAX_UNPRODUCTIVE_TURNS = 3  # Consecutive turns of only repeated or invalid calls, after which it must answer.
MAX_REPORTED_PROBLEMS = 6
MAX_RESULT_CHARS = 2000


class Agent:
    """One use of a role in a run. It owns its conversation and its clock."""

    def __init__(
        self,
        scope: RunScope,
        client: ModelClient,
        *,
        role: Role,
        name: str,
        model: ModelSpec,
        clock: float,
        later_call_count: int,
    ) -> None:
        self.role = role
        self.name = name
        self.clock = clock  # Seconds on the run's critical path.
        self.forced_by: str | None = None  # The limit that forced the agent to answer.
        self.observations: list[Observation] = []
        self.failed_tools: list[str] = []
        self._scope = scope
        self._client = client
        self._model = model
        self._later_call_count = later_call_count
        self._loop_prompts = scope.arm.prompts["loop"]
        self._tariff = scope.session.get_tariff(model)
        tariffs = [self._tariff, *map(scope.session.get_tariff, scope.arm.direct_models)]
        self._max_tariff = max(tariffs, key=lambda tariff: tariff.ceiling(10_000, 1000))
        perturbations = scope.arm.perturbations
        role_tool_names = [*role.tools, *role.opens_with]
        known_tool_names = {*TOOLS, *(tool.name for tool in scope.arm.extra_tools)}
        self._tools = Tools(
            scope.view.incident,
            prefix=name,
            max_chars=min(MAX_RESULT_CHARS, model.context // 6) if model.context else MAX_RESULT_CHARS,
            repeats=perturbations.repeat_protection,
            extra_tools=[*scope.arm.extra_tools, *(tool for tool in role_tool_names if tool not in known_tool_names)],
            withheld_sources=[source for source in perturbations.withhold if source != "digest"],
        )
        system_prompt = build_system_prompt(scope.arm.prompts, role)
        # Every role that has tools gets the arm's extra ones, so that no design lacks them.
        tool_names = dict.fromkeys([*role.tools, *perturbations.extra_tools] if role.tools else [])
        definitions = [self._tools.get_definition(name) for name in tool_names if name in self._tools.names]
        tool_schemas = build_tool_schemas(
            scope.arm.prompts, role, definitions, scope.candidates if model.tools == "json" else None
        )
        self._conversation = Conversation(name, model, system_prompt, tool_schemas)
        self._evidence = EvidenceIndex(self._tools.incident.services)
        self._telemetry_texts: list[str] = []
        self._answer: BaseModel | None = None
        self._submission_count = 0
        self._idle_turn_count = 0
        self._unproductive_turn_count = 0

    async def run(self, inputs: Mapping[str, Any]) -> BaseModel:
        """Return the agent's answer to `inputs`, without its ungrounded claims. Raises NoAnswer if it has none."""
        if "digest" in self.role.sees and "digest" not in self._scope.arm.perturbations.withhold:
            inputs = {"digest": digest(self._tools.incident).observation, **inputs}
        self._record_role(inputs)
        self._conversation.append_message(Message("user", self._build_first_message(inputs)))
        self._scope.budget.add_agent(self._build_budget_request())
        try:
            while self._submission_count < MAX_SUBMISSIONS and self._idle_turn_count < MAX_IDLE_TURNS:
                if await self.step():
                    break
        except NoAnswer:
            if self._answer is None:  # Otherwise only the repair failed, and the first submission is used.
                raise
        finally:
            self._scope.budget.remove_agent(self.name)
        if self._answer is None:
            raise NoAnswer("malformed", f"{self.name} gave no valid answer")
        return self._evidence.remove_ungrounded_claims(self._answer)

    async def step(self) -> bool:
        """Make one model call and answer its tool calls. Return True if it submitted an answer without problems."""
        result = await self._client.complete_step(self._build_step_request())
        reply, allowed_call_count = self._apply_result(result)
        if reply is None:  # The call timed out.
            return False
        if reply.finish == "refused":
            raise NoAnswer("refused", f"the model refused to answer as {self.name}")
        calls = reply.message.calls if reply.finish == "stop" else ()
        submission = next((call for call in calls if call.name == self.role.submit_tool_name), None)
        self._idle_turn_count = 0 if submission or allowed_call_count else self._idle_turn_count + 1
        problems = self._validate_submission(submission) if submission else []
        if submission and not problems:
            return True
        observation_count = len(self.observations)
        for index, call in enumerate(calls):
            if call is submission:
                text = self._loop_prompts["repair"].replace("{problems}", "; ".join(problems[:MAX_REPORTED_PROBLEMS]))
            elif index < allowed_call_count:
                text = self._execute_tool_call(call)
            else:
                text = self._loop_prompts["not_run"]
            self._conversation.append_message(Message("tool", text, answers=call))
        if not calls:
            self._conversation.append_message(Message("user", self._loop_prompts["call_a_tool"]))
        self._track_progress(self.observations[observation_count:])
        return False

    def _apply_result(self, result: StepResult) -> tuple[Reply | None, int]:
        """Apply a live or replayed `result` to the clock and the conversation. Raises NoAnswer for a halt.

        Returns the reply, and how many of its tool calls the budget allows.
        """
        self.clock += result["waited"]
        if result["event"] == "halt":
            raise NoAnswer(result["status"], result["why"])
        self.clock += result["seconds"]
        self.forced_by = result["forced"]
        reply = decode_reply(result["reply"], result["usage"]) if result["reply"] else None
        self._conversation.append_reply(reply, result["max_output_tokens"], result["nudge"])
        return reply, result["answerable"]

    def _execute_tool_call(self, call: ToolCall) -> str:
        """Return the text that answers `call`. A tool that the role was not given is never executed."""
        offered_names = [tool.name for tool in self._conversation.tools]
        if call.name not in offered_names and call.name not in self.role.opens_with:
            return f"There is no such tool.{format_suggestion(call.name, offered_names)}"
        arguments = _parse_arguments(call)
        if arguments is None:
            return 'The arguments were not a JSON object. Send one, such as {"service": "..."}.'
        fields: ToolCallFields = {
            "seat": self.name,
            "step": self._conversation.step,
            "at": self.clock,
            "tool": call.name,
            "arguments": arguments,
        }
        turn = len(self._conversation.messages)
        if self._scope.faults.should_inject("tool_failure", self.role.name, self.name, turn, call.name):
            return self._record_gap({"event": "gap", **fields, "turn": turn, "why": "injected"})
        try:
            observation = self._tools.call(call.name, arguments)
        except ToolFailure as failure:
            return self._record_gap({"event": "gap", **fields, "turn": turn, "why": str(failure)})
        self._scope.journal.append(
            {
                "event": "observation",
                **fields,
                "id": observation.id,
                "services": sorted(observation.services),
                "ok": observation.ok,
                "repeat_of": observation.repeat_of,
                "text": str(observation),
            }
        )
        self.observations.append(observation)
        self._add_evidence(observation)
        return str(observation)

    def _record_gap(self, gap: GapEvent) -> str:
        """Record a tool's failure, and return the text that the model reads instead of its result."""
        self._scope.journal.append(gap)
        self.failed_tools.append(gap["tool"])
        return self._loop_prompts["tool_failed"]

    def _validate_submission(self, call: ToolCall) -> list[str]:
        """Record the submission in `call`, keep it if it has the output's shape, and return its problems."""
        answer, problems = self._parse_submission(call)
        claims: list[CheckedClaim] = []
        for number, claim in enumerate(find_instances(Claim, answer), 1):
            problem = self._evidence.find_problem(claim)
            claims.append(
                {"service": claim.service, "observation": claim.observation, "quote": claim.quote, "problem": problem}
            )
            if problem:
                problems.append(f"claim {number}: {problem}")
        self._scope.journal.append(
            {
                "event": "submission",
                "seat": self.name,
                "step": self._conversation.step,
                "at": self.clock,
                "valid": answer is not None,
                "claims": claims,
                "problems": problems,
            }
        )
        self._submission_count += 1
        self._answer = answer or self._answer
        return problems

    def _parse_submission(self, call: ToolCall) -> tuple[BaseModel | None, list[str]]:
        arguments = _parse_arguments(call)
        if arguments is None:
            return None, ["the arguments are not a JSON object"]
        offered_fields = build_output_schema(self.role.output)["properties"]
        values = {name: value for name, value in arguments.items() if name in offered_fields}
        try:
            return self.role.output.model_validate(values, context=self._tools.incident.services), []
        except ValidationError as error:
            return None, [f"{'.'.join(map(str, details['loc']))}: {details['msg']}" for details in error.errors()]

    def _track_progress(self, new_observations: Sequence[Observation]) -> None:
        if not self._tools.repeats or not new_observations:
            return
        if any(observation.ok and not observation.repeat_of for observation in new_observations):
            self._unproductive_turn_count = 0
        else:
            self._unproductive_turn_count += 1

    def _record_role(self, inputs: Mapping[str, Any]) -> None:
        """Record the agent, with hashes of the inputs that every arm of a fair comparison must share."""
        incident = self._tools.incident
        input_hashes = {}
        if "header" in self.role.sees:
            input_hashes["candidates"] = fingerprint(incident.services)
        if "digest" in inputs:
            input_hashes["digest"] = fingerprint(encode_json(inputs["digest"]))
        self._scope.journal.append(
            {
                "event": "role",
                "seat": self.name,
                "role": self.role.name,
                "at": self.clock,
                "model": self._model.label,
                "sees": list(self.role.sees),
                "on_failure": self.role.on_failure,
                "inputs": input_hashes,
            }
        )

    def _build_first_message(self, inputs: Mapping[str, Any]) -> str:
        """Return the header, `inputs` and the results of the role's opening tools."""
        incident = self._tools.incident
        inputs, input_texts = self._scope.view.mask_inputs(inputs)
        self._telemetry_texts += input_texts
        parts = []
        if "header" in self.role.sees:
            parts.append(build_header(self._scope.arm.prompts, incident, self._scope.candidates))
            self._telemetry_texts += incident.services
        for name, value in inputs.items():
            for observation in find_instances(Observation, value):
                self._add_evidence(observation)
            for claim in find_instances(Claim, value):
                self._evidence.add_claim(claim)
            # Other values are one line of JSON, so that a model's text cannot imitate an observation.
            parts.append(value if isinstance(value, Observation) else f"{name}: {encode_json(value)}")
        opening_tools = [tool for tool in self.role.opens_with if tool in self._tools.names]
        allowed_count = self._client.reserve_opening_calls(self.name, len(opening_tools))
        parts += [self._execute_tool_call(ToolCall("", tool, "{}")) for tool in opening_tools[:allowed_count]]
        return "\n\n".join(parts) or self._loop_prompts["call_a_tool"]

    def _add_evidence(self, observation: Observation) -> None:
        self._evidence.add_observation(observation)
        self._telemetry_texts += observation.quoted

    def _build_step_request(self) -> StepRequest:
        conversation = self._conversation
        return StepRequest(
            event=conversation.start_step(),
            role_name=self.role.name,
            system=conversation.system,
            messages=tuple(conversation.messages),
            tools=conversation.tools,
            budget_request=self._build_budget_request(),
            was_forced=self.forced_by is not None,
            telemetry_texts=self._telemetry_texts,
        )

    def _build_budget_request(self) -> BudgetRequest:
        return BudgetRequest(
            agent_name=self.name,
            model=self._model,
            tariff=self._tariff,
            max_tariff=self._max_tariff,
            clock=self.clock,
            input_size=self._conversation.input_size,
            first_input_bound=self._conversation.first_input_bound,
            has_tools=len(self._conversation.tools) > 1,
            forced_by=self.forced_by or self._find_turn_limit(),
            later_call_count=self._later_call_count,
            min_answer_tokens=self.role.answer_tokens,
            max_result_chars=self._tools.max_chars,
        )

    def _find_turn_limit(self) -> str | None:
        if self.role.turns is not None and self._conversation.step >= self.role.turns:
            return "turns"
        if self._unproductive_turn_count >= MAX_UNPRODUCTIVE_TURNS:
            return "repeats"
        return None


def _parse_arguments(call: ToolCall) -> dict[str, Any] | None:
    """Return the arguments of `call`, or None unless they are a JSON object that a journal can store."""
    try:
        arguments = orjson.loads(call.arguments or "{}")
        orjson.dumps([[arguments]])  # The encoder's nesting limit is lower than the parser's.
    except orjson.JSONDecodeError, orjson.JSONEncodeError:
        return None
    return arguments if isinstance(arguments, dict) else None
