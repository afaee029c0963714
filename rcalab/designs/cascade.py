"""The cascade design: the digest, with another arm as its fallback."""

from typing import Annotated

from pydantic import Field

from rcalab.agents.context import Context
from rcalab.agents.role import Diagnosis, NoAnswer
from rcalab.designs.registry import design
from rcalab.telemetry.confidence import MIN_CONFIDENCE

type Threshold = Annotated[float, Field(ge=0, le=1)] | None


@design(model_free=True, member_count=(1, 1))
async def cascade(context: Context, *, confidence: Threshold = None, margin: Threshold = None) -> Diagnosis:
    """Return the digest's ranking if it reaches each given threshold, and otherwise the member arm's.

    If neither is given, the digest's confidence must reach MIN_CONFIDENCE.
    """
    if not context.has_digest:
        context.details["handed_over"] = True
        return await _consult_member(context)
    digest = context.digest
    if confidence is None:
        confidence = MIN_CONFIDENCE if margin is None else 0
    is_accepted = digest.confidence >= confidence and digest.margin >= (margin or 0)
    context.details["handed_over"] = not is_accepted
    context.note(
        "Digest",
        confidence=digest.confidence,
        min_confidence=confidence,
        margin=digest.margin,
        min_margin=margin or 0,
        ranking=digest.ranking[:5],
    )
    # Neither result has a confidence, because the digest's and a self-reported one are on different scales.
    if is_accepted:
        return Diagnosis(ranking=digest.ranking)
    return await _consult_member(context)


async def _consult_member(context: Context) -> Diagnosis:
    run = await context.consult(context.members[0])
    if not run.ranking:
        raise NoAnswer(run.end["status"], str(run.end["why"]))
    return Diagnosis(ranking=run.ranking, summary=run.output.get("summary", ""), abstained=run.status == "abstained")
