"""The stand-in's outputs for the single and commander designs."""

from rcalab.models.standin.request_parser import MAX_RANKING_LENGTH, Fields, ParsedRequest


def build_diagnosis(parsed: ParsedRequest) -> Fields:
    """Rank the services by the specialists' first choices, if there are any, and then by score."""
    first_choices = [finding["ranking"][0] for finding in _get_findings(parsed).values() if finding.get("ranking")]
    ranking = sorted(
        dict.fromkeys([*first_choices, *parsed.ranking]),
        key=lambda service: (-first_choices.count(service), -parsed.scores.get(service, 0)),
    )
    if not ranking:
        return {}
    leader = ranking[0]
    return {
        "ranking": ranking[:MAX_RANKING_LENGTH],
        "service": leader,
        "claims": parsed.build_claims(leader),
        "summary": parsed.summarize_service(leader),
        "confidence": parsed.compute_confidence(leader),
    }


def build_plan(parsed: ParsedRequest) -> Fields:
    return {"suspects": parsed.ranking[:3], "instructions": "Check each suspect in your own telemetry."}


def build_finding(parsed: ParsedRequest) -> Fields:
    """Rank the notable services. If a follow-up question names one of them, it comes first."""
    question_service = (parsed.inputs.get("question") or {}).get("service")
    ranking = sorted(parsed.notable_services, key=lambda service: service != question_service)[:3]
    return {
        "ranking": ranking,
        "claims": parsed.build_claims(*ranking[:2]),
        "reasoning": parsed.summarize_service(ranking[0] if ranking else ""),
    }


def build_objection(parsed: ParsedRequest) -> Fields:
    """Object if the top-ranked service differs from the theory."""
    rivals = [service for service in parsed.ranking[:1] if service != parsed.inputs.get("theory")]
    objection = parsed.summarize_service(rivals[0]) if rivals else "None."
    return {"holds": not rivals, "rivals": rivals, "objection": objection}


def build_verdict(parsed: ParsedRequest) -> Fields:
    """If the skeptic named a rival, ask about it the first specialist that did not rank it first."""
    rival = next(iter((parsed.inputs.get("objection") or {}).get("rivals", [])), None)
    for specialist, finding in _get_findings(parsed).items():
        if rival and finding.get("ranking", [])[:1] != [rival]:
            return {"follow_up": [{"specialist": specialist, "service": rival, "question": "Is it the cause?"}]}
    return {"follow_up": []}


def _get_findings(parsed: ParsedRequest) -> dict[str, Fields]:
    """Return each specialist's latest finding. A user's design may pass other data under the same input names."""
    findings = parsed.inputs.get("findings")
    if not isinstance(findings, dict):
        return {}
    follow_up = parsed.inputs.get("follow_up")
    if isinstance(follow_up, dict) and "asked" in follow_up:
        findings = findings | {follow_up["asked"]["specialist"]: follow_up["reply"]}
    return {specialist: finding for specialist, finding in findings.items() if isinstance(finding, dict)}
