"""Baseline designs, which use no model."""

import asyncio

from rcalab.agents.context import Context
from rcalab.agents.role import Diagnosis, NoAnswer
from rcalab.designs.registry import design
from rcalab.telemetry.baro import rank_with_baro


@design(model_free=True)
async def baro(context: Context) -> Diagnosis:
    """Rank the services with BARO, which reads only metrics."""
    ranking = await asyncio.to_thread(rank_with_baro, context.incident)
    if not ranking:
        raise NoAnswer("refused", "BARO needs a metric that varies both before and after the alert")
    return Diagnosis(ranking=ranking)


@design(model_free=True)
async def digest(context: Context) -> Diagnosis:
    """Return the digest's ranking and its confidence."""
    return Diagnosis(ranking=context.digest.ranking, confidence=context.digest.confidence)
