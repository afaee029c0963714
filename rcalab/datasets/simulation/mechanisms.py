"""Simulated incidents that each isolate one mechanism that makes a root cause hard to rank."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import polars as pl

from rcalab.datasets.dataset import Case
from rcalab.datasets.simulation.recording import record_incident
from rcalab.datasets.simulation.system import WINDOW_SECONDS, Disturbance, load_system
from rcalab.datasets.simulator import compute_simulator_revision
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.schema import CHANGES_SCHEMA

SYSTEM_NAME = "shop"
ROOT_CAUSE = "currencyservice"
BYSTANDER = "emailservice"
REPLICA_COUNT = 4


def _simulate_incident(seed: int, *disturbances: Disturbance) -> Incident:
    return record_incident(load_system(SYSTEM_NAME), disturbances, seed=[seed])


def _simulate_metrics(seed: int, *disturbances: Disturbance) -> Incident:
    return Incident(_simulate_incident(seed, *disturbances).metrics, simulated=True)


def _simulate_no_response(seed: int) -> Incident:
    incident = _simulate_incident(seed, Disturbance(service=ROOT_CAUSE, kind="down", strength=1))
    return Incident(spans=incident.spans, simulated=True)


def _simulate_missing_log_statement(seed: int) -> Incident:
    incident = _simulate_incident(seed)
    is_lost = (pl.col("service") == ROOT_CAUSE) & (pl.col("time") > 0) & pl.col("message").str.contains("succeeded")
    return replace(incident, logs=incident.logs.filter(~is_lost))


def _simulate_tail_latency(seed: int) -> Incident:
    incident = _simulate_incident(seed, Disturbance(service=ROOT_CAUSE, kind="stall"))
    return Incident(spans=incident.spans, simulated=True)


def _simulate_lower_availability(seed: int) -> Incident:
    """Report errors as availability, with a declared call graph."""
    metrics = _simulate_incident(seed, Disturbance(service=ROOT_CAUSE, kind="exception", strength=0.25)).metrics
    availability = metrics.pivot("metric", index=["time", "service"], values="value").select(
        "time", "service", metric=pl.lit("availability"), value=100 * (1 - pl.col("error") / pl.col("workload"))
    )
    call_graph = {"frontend": ("checkoutservice", ROOT_CAUSE), "checkoutservice": (ROOT_CAUSE,)}
    return Incident(availability, call_graph=call_graph, simulated=True)


def _simulate_one_replica(seed: int) -> Incident:
    fault = Disturbance(service=ROOT_CAUSE, kind="cpu")
    replicas = [
        _simulate_incident(seed + index, *([] if index else [fault])).metrics.with_columns(
            labels=pl.lit(f"pod=replica-{index}")
        )
        for index in range(REPLICA_COUNT)
    ]
    return Incident(pl.concat(replicas), simulated=True)


def _simulate_earlier_fault(seed: int) -> Incident:
    fault = Disturbance(service=ROOT_CAUSE, kind="cpu")
    return _simulate_metrics(seed, fault, fault.model_copy(update={"at": -WINDOW_SECONDS, "until": -130}))


def _simulate_drift(seed: int) -> Incident:
    drift = Disturbance(service=BYSTANDER, kind="socket", strength=0.8, at=-3000, ramp=4000)
    return _simulate_metrics(seed, drift, Disturbance(service=ROOT_CAUSE, kind="cpu", strength=0.4))


def _simulate_baseline_gap(seed: int) -> Incident:
    """Fill a gap in the metrics with zeros, as some exports do."""
    incident = _simulate_metrics(seed, Disturbance(service=ROOT_CAUSE, kind="slow", strength=0.3))
    is_in_gap = pl.col("time").is_between(-280, -100) & pl.col("metric").str.contains("latency|mem")
    return replace(incident, metrics=incident.metrics.with_columns(value=pl.when(is_in_gap).then(0).otherwise("value")))


def _simulate_bad_release(seed: int) -> Incident:
    """Add a harmless release, and an unrelated anomaly that is as strong as that of the bad release."""
    incident = _simulate_metrics(
        seed,
        Disturbance(service=ROOT_CAUSE, kind="cpu", strength=0.5, at=-200),
        Disturbance(service="cartservice", kind="cpu", strength=0.5),
    )
    changes = [(-210, ROOT_CAUSE, "deploy", "Release 2.4.0"), (-30, BYSTANDER, "deploy", "Release 1.1.0")]
    return replace(incident, changes=pl.DataFrame(changes, CHANGES_SCHEMA, orient="row"))


MECHANISMS: dict[str, Callable[[int], Incident]] = {
    "no-response": _simulate_no_response,
    "missing-log-statement": _simulate_missing_log_statement,
    "tail-latency": _simulate_tail_latency,
    "lower-availability": _simulate_lower_availability,
    "one-replica": _simulate_one_replica,
    "earlier-fault": _simulate_earlier_fault,
    "drift": _simulate_drift,
    "baseline-gap": _simulate_baseline_gap,
    "bad-release": _simulate_bad_release,
}


def list_cases(repeat_count: int = 3) -> list[Case]:
    """Return `repeat_count` cases of each mechanism."""
    return [
        Case(
            name=f"{name}-{seed}",
            system=SYSTEM_NAME,
            truth=ROOT_CAUSE,
            fault=name,
            group=f"{SYSTEM_NAME}/{ROOT_CAUSE}/{name}",
            load=partial(simulate, seed),
            compute_signature=partial("{}-{}:{}".format, name, seed, compute_simulator_revision()),
            simulated=True,
        )
        for name, simulate in MECHANISMS.items()
        for seed in range(repeat_count)
    ]
