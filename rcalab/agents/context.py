"""The interface that a design is written against."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rcalab.agents.agent import Agent
from rcalab.agents.model_client import ModelClient
from rcalab.agents.prompts import list_available_sources
from rcalab.agents.role import NoAnswer, Role
from rcalab.agents.scope import RunScope
from rcalab.errors import InputError, format_suggestion
from rcalab.files import to_json_data
from rcalab.journal.events import RunStatus
from rcalab.journal.record import RunRecord
from rcalab.models.capabilities import validate_model_settings
from rcalab.models.spec import ModelSpec
from rcalab.telemetry.digest import Digest, digest
from rcalab.telemetry.observation import Observation
from rcalab.validation import validate_settings

type MemberRunner = Callable[[str], Awaitable[RunRecord]]


class Context:
    """Gives a design its incident, runs its roles, and consults other arms."""

    def __init__(self, scope: RunScope, client: ModelClient, run_member: MemberRunner) -> None:
        self.incident = scope.view.incident  # With pseudonyms, the renamed incident.
        self.members = list(scope.arm.members)  # The arms in `of`.
        self.details: dict[str, Any] = {}  # What the design reports in the results table's `details` column.
        self.clock = 0.0  # Seconds on the run's critical path.
        # By agent name:
        self.observations: dict[str, list[Observation]] = {}
        self.gaps: dict[str, list[str]] = {}  # The tools that failed.
        self.failures: dict[str, RunStatus] = {}  # Why the agent gave no answer.
        self.forced: dict[str, str] = {}  # The limit that forced its answer.
        self._scope = scope
        self._client = client
        self._run_member = run_member
        self._agent_counts: Counter[str] = Counter()
        self._note_count = 0
        self._pending_operations: set[asyncio.Future[None]] = set()
        self._fatal_error: Exception | None = None

    @property
    def has_digest(self) -> bool:
        return "digest" not in self._scope.arm.perturbations.withhold

    @property
    def digest(self) -> Digest:
        if not self.has_digest:
            raise InputError("The design reads `context.digest`, which its arm withholds. Check `context.has_digest`.")
        return digest(self.incident)

    @property
    def prior_ranking(self) -> list[str]:
        """The digest's ranking or, if it is withheld, the candidates in the order of the header."""
        return list(self.digest.ranking if self.has_digest else self._scope.candidates)

    @property
    def available_sources(self) -> list[str]:
        """The kinds of telemetry that the incident has."""
        return list_available_sources(self.incident)

    @property
    def most_common_failure(self) -> RunStatus:
        """The status of a team without an answer. Its last agent may have failed only because of earlier failures."""
        return Counter(reversed(self.failures.values())).most_common(1)[0][0]

    async def ask(self, role: Role, /, *, keep: int = 0, seat: str | None = None, **inputs: Any) -> Any:
        """Run `role` on `inputs`, and return its output.

        `keep` reserves that many model calls for later roles. `seat` names the agent, by default after the role.
        """
        with self._track_operation():
            agent = self._create_agent(role, seat or role.name, keep, inputs)
            try:
                output = await agent.run(inputs)
            except NoAnswer as failure:
                self.failures[agent.name] = failure.status
                self._scope.journal.append(
                    {
                        "event": "answer",
                        "seat": agent.name,
                        "at": agent.clock,
                        "status": failure.status,
                        "why": str(failure),
                    }
                )
                if role.on_failure == "skip":
                    return None
                raise
            finally:
                self.clock = max(self.clock, agent.clock)
                if agent.forced_by:
                    self.forced[agent.name] = agent.forced_by
            self._scope.journal.append(
                {
                    "event": "answer",
                    "seat": agent.name,
                    "at": agent.clock,
                    "status": "ok",
                    "output": to_json_data(output),
                }
            )
            return output

    async def ask_each(self, roles: Iterable[Role], /, *, keep: int = 0, **inputs: Any) -> list[Any]:
        """Run `roles` concurrently, and return their outputs. One role's failure does not cancel the others."""
        return await asyncio.gather(*(self.ask(role, keep=keep, **inputs) for role in roles))

    async def consult(self, arm: str) -> RunRecord:
        """Return the run of the member `arm` on this incident. It counts in this run's totals, but is billed once."""
        with self._track_operation():
            if arm not in self.members:
                suggestion = format_suggestion(arm, self.members)
                raise InputError(f"The design consults {arm!r}, which is not in its arm's `of`.{suggestion}")
            start_time = self.clock
            await asyncio.sleep(0)  # Concurrent consults all read the clock before any of them advances it.
            record = await self._run_member(arm)
            self.clock = max(self.clock, start_time + record.seconds)
            self._scope.journal.append(
                {
                    "event": "consult",
                    "member": self.members.index(arm),
                    "at": start_time,
                    "seconds": record.seconds,
                    "run": record.id,
                    "status": record.status,
                    "ranking": record.ranking,
                    "totals": record.totals,
                }
            )
            return self._scope.view.mask_run(record)

    def note(self, title: str, *, leader: str | None = None, **data: Any) -> None:
        """Record `data` for the replay page. `leader` is the service that the design ranks first at this point."""
        self._note_count += 1
        self._scope.journal.append(
            {
                "event": "note",
                "number": self._note_count,
                "title": title,
                "leader": leader,
                "at": self.clock,
                "data": to_json_data(data),
            }
        )

    async def wait_for_operations(self) -> None:
        """Wait for the agents that the design left running, and re-raise any fatal error that it caught."""
        while self._pending_operations:
            await asyncio.wait(self._pending_operations)
        await self._client.wait_until_idle()
        if self._fatal_error:
            raise self._fatal_error

    @contextmanager
    def _track_operation(self) -> Iterator[None]:
        """Register an `ask` or `consult` as pending. Any error in it other than NoAnswer stops the session."""
        operation = asyncio.get_running_loop().create_future()
        self._pending_operations.add(operation)
        try:
            if self._fatal_error:
                raise self._fatal_error
            yield
        except NoAnswer:
            raise
        except Exception as error:
            self._fatal_error = self._fatal_error or error
            if self._scope.is_live:
                self._scope.session.request_stop(error)
            raise
        finally:
            self._pending_operations.remove(operation)
            operation.set_result(None)

    def _create_agent(self, role: Role, name: str, later_call_count: int, inputs: Mapping[str, Any]) -> Agent:
        if undeclared := [key for key in inputs if key not in role.sees]:
            raise InputError(
                f"Role {role.name!r} is passed {undeclared[0]!r}, which it does not see. Add it to the role's `sees`."
            )
        self._agent_counts[name] += 1
        if self._agent_counts[name] > 1:
            name = f"{name}.{self._agent_counts[name]}"
        model = self._resolve_model(role)
        agent = Agent(
            self._scope,
            self._client,
            role=role,
            name=name,
            model=model,
            clock=self.clock,
            later_call_count=later_call_count,
        )
        self.observations[name] = agent.observations
        self.gaps[name] = agent.failed_tools
        return agent

    def _resolve_model(self, role: Role) -> ModelSpec:
        arm = self._scope.arm
        if role.name in arm.role_models:
            model = arm.role_models[role.name]
        elif role.model:
            model = validate_settings(ModelSpec, role.model, f"Role {role.name!r}")
        elif arm.model:
            model = arm.model
        else:
            raise InputError(f"Role {role.name!r} needs a model, but its design is declared with model_free=True.")
        validate_model_settings(model, arm.perturbations.temperature)
        return model
