"""Measure the harness's CPU time per model call, and LangGraph's if it is installed.

Usage: uv run --with langgraph python -m benchmarks.harness [RUN_COUNT]

Both run 400 agents of 8 turns, with a model that replies immediately and a precomputed tool result of 2 KB.
rcalab also writes its journal and ledger, and scores and stores the study. LangGraph writes no log.
"""

import asyncio
import contextlib
import importlib.util
import statistics
import sys
import tempfile
import time
from unittest.mock import patch

import rcalab
from rcalab.datasets.simulator import Injection
from rcalab.models.messages import Reply, Usage
from rcalab.telemetry.observation import Observation

DEFAULT_RUN_COUNT = 400
TURN_COUNT = 8
ROUND_COUNT = 3
TOOL_RESULT = "cartservice: cpu 0.5 -> 9.1 (score 7.3)\n" * 50


def measure_rcalab(run_count: int) -> float:
    """Return the CPU seconds of a study of `run_count` runs, excluding imports, loading and the digest."""
    warm_up_results = rcalab.run_study({"name": "warm_up", "incidents": 1, "arms": {"single": {"design": "single"}}})
    (case,) = rcalab.cases_of(warm_up_results)
    incident = case.load()
    rcalab.digest(incident)  # Cached from now on. benchmarks.telemetry_speed measures it.

    def generate_reply(request):
        turn = len(request.messages) // 2
        if turn < TURN_COUNT - 1:
            tool_call = ("search_logs", {"text": str(turn)})
        else:
            tool_call = ("submit_diagnosis", {"ranking": [case.truth]})
        return Reply(rcalab.calling(tool_call, turn=turn), Usage(input=1500 + 500 * turn, output=40))

    def get_tool_result(self, tool, arguments):
        return Observation(TOOL_RESULT, id=f"single-{arguments['text']}", tool=tool, arguments=arguments)

    study = {
        "name": "harness",
        "incidents": 1,
        "model": rcalab.scripted("instant", generate_reply, price={"input": 0.25, "output": 1.5}),
        "cap_usd": 99,
        "arms": {f"sample{sample}": {"design": "single", "sample": sample} for sample in range(run_count)},
    }
    with (
        patch.object(rcalab.Tools, "call", get_tool_result),
        patch.object(Injection, "simulate_incident", lambda *_, **__: incident),
    ):
        start = time.process_time()
        table = rcalab.run_study(study).table
        cpu_seconds = time.process_time() - start
    assert table["calls"].sum() == run_count * TURN_COUNT
    return cpu_seconds


def measure_langgraph(run_count: int) -> float:
    """Return the CPU seconds of `run_count` runs of an equivalent LangGraph agent, after one warm-up run."""
    from langchain_core.messages import AIMessage, HumanMessage
    from langchain_core.tools import tool
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    @tool
    async def search_logs(text: str) -> str:
        """Search the logs."""
        return TOOL_RESULT

    async def generate_reply(state):
        turn = len(state["messages"]) // 2
        if turn == TURN_COUNT - 1:
            return {"messages": [AIMessage("cartservice")]}
        tool_call = {"name": "search_logs", "args": {"text": str(turn)}, "id": f"c{turn}"}
        return {"messages": [AIMessage("", tool_calls=[tool_call])]}

    graph = StateGraph(MessagesState)
    graph.add_node("agent", generate_reply)
    graph.add_node("tools", ToolNode([search_logs]))
    graph.add_edge(START, "agent")
    graph.add_conditional_edges("agent", tools_condition)
    graph.add_edge("tools", "agent")
    application = graph.compile()

    def run_batch(batch_size):
        inputs = [{"messages": [HumanMessage(TOOL_RESULT)]}] * batch_size
        return asyncio.run(application.abatch(inputs, {"max_concurrency": 8}))

    run_batch(1)
    start = time.process_time()
    states = run_batch(run_count)
    cpu_seconds = time.process_time() - start
    assert sum(len(state["messages"]) for state in states) == run_count * TURN_COUNT * 2
    return cpu_seconds


def main(run_count: int) -> None:
    harnesses = {"rcalab": measure_rcalab}
    if importlib.util.find_spec("langgraph"):
        harnesses["LangGraph"] = measure_langgraph
    milliseconds_per_call = {name: [] for name in harnesses}
    for _ in range(ROUND_COUNT):
        for name, measure_harness in harnesses.items():
            with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
                milliseconds_per_call[name].append(1000 * measure_harness(run_count) / run_count / TURN_COUNT)
    medians = {name: statistics.median(samples) for name, samples in milliseconds_per_call.items()}
    for name, median in medians.items():
        print(f"{name}: {median:.2f} ms of CPU per call, {median / max(medians.values()):.2f} of the slowest")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_RUN_COUNT)
