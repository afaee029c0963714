"""The stand-in's outputs for the investigator design, the incident report and the judge."""

import re

from rcalab.models.standin.request_parser import Fields, ParsedRequest

CHANGE_LINE_PATTERN = re.compile(r'(?P<service>\S.*?): (?P<change>\w+ at [+-]\d+s ".*")')
LONG_WORD_PATTERN = re.compile(r"[\w-]{6,}")
REMEDY_BY_CHANGE_KIND = {"deploy": "rollback", "config": "revert_config"}
NO_SIGNAL_GAP = "Nothing changed beyond its noise."


def select_suspects(parsed: ParsedRequest) -> list[str]:
    """Return two services: the one in the specialist's task, and then those with the highest scores."""
    task_services = [parsed.inputs["task"]["service"]] if "task" in parsed.inputs else []
    return list(dict.fromkeys([*task_services, *parsed.scores]))[:2]


def build_agenda(parsed: ParsedRequest) -> Fields:
    """Propose the digest's top three services, and ask each specialist about the first."""
    digest = ParsedRequest(parsed.request)
    digest.observations = {"digest": digest.observations.get("digest", [])}
    return {
        "hypotheses": [
            {"service": service, "cause": digest.summarize_service(service)} for service in digest.ranking[:3]
        ],
        "tasks": [_build_task(specialist, digest.ranking[0]) for specialist in parsed.inputs.get("specialists", ())],
    }


def build_outcome(parsed: ParsedRequest) -> Fields:
    theory_services = [theory["service"] for theory in parsed.inputs.get("theories", ())]
    suspects = dict.fromkeys([*select_suspects(parsed), *theory_services])
    claims = [*parsed.build_claims(*suspects), *_build_change_claims(parsed, *suspects)][:4]
    return {"claims": claims, "reasoning": f"{len(claims)} lines concern the suspects."}


def build_assessment(parsed: ParsedRequest) -> Fields:
    """Keep the digest's order, but with the services that have evidence first. All evidence counts as support."""
    evidence = parsed.inputs.get("evidence", {})
    hypotheses = [
        {
            "service": service,
            "cause": parsed.summarize_service(service),
            "supporting": [int(number) for number, claim in evidence.items() if claim["service"] == service],
        }
        for service in parsed.ranking
    ]
    return {"hypotheses": sorted(hypotheses, key=lambda hypothesis: not hypothesis["supporting"])[:3]}


def build_ruling(parsed: ParsedRequest) -> Fields:
    """Rule inconclusive if the leader is not notable. Otherwise accept once every specialist has examined it."""
    leader = next((hypothesis["service"] for hypothesis in parsed.inputs.get("hypotheses", ())), "")
    if leader not in parsed.notable_services:
        return {"decision": "inconclusive", "gap": NO_SIGNAL_GAP, "tasks": []}
    consulted = {task["specialist"] for task in parsed.inputs.get("done", ()) if task["service"] == leader}
    tasks = [_build_task(name, leader) for name in parsed.inputs.get("specialists", ()) if name not in consulted][:2]
    return {"decision": "revise" if tasks else "accept", "gap": "", "tasks": tasks}


def build_report(parsed: ParsedRequest) -> Fields:
    """Report conclusively if the leader is notable, and then recommend undoing its deploy or configuration change."""
    ranking = [hypothesis["service"] for hypothesis in parsed.inputs.get("hypotheses", ())] or parsed.ranking
    leader = ranking[0]
    is_conclusive = leader in parsed.notable_services
    claims = [claim for claim in parsed.inputs.get("evidence", {}).values() if claim["service"] == leader]
    if not claims:
        claims = [*parsed.build_claims(leader), *_build_change_claims(parsed, leader)]
    change = next((claim for claim in claims if CHANGE_LINE_PATTERN.fullmatch(f"{leader}: {claim['quote']}")), None)
    claims = [claim for claim in claims if claim is not change][:4]
    summary = parsed.summarize_service(leader)
    action = "investigate"
    if change:
        claims.append(change)
        summary += f", with {change['quote']}"
        if is_conclusive:
            action = REMEDY_BY_CHANGE_KIND.get(change["quote"].partition(" ")[0], action)
    return {
        "ranking": ranking,
        "claims": claims,
        "summary": summary,
        "confidence": parsed.compute_confidence(leader),
        "assumptions": ["The recorded change is related."] if change else [],
        "actions": [{"action": action, "service": leader}],
        "conclusive": is_conclusive,
        "blocking_gap": "" if is_conclusive else NO_SIGNAL_GAP,
    }


def build_grading(parsed: ParsedRequest) -> Fields:
    """Grade partial if the report has the answer key's service, and full if their causes also share two long words."""
    answer_key = parsed.inputs.get("key", {})
    report = parsed.inputs.get("report", {})
    if answer_key.get("service") != report.get("service"):
        return {"reason": "The services differ.", "grade": "wrong"}
    shared_words = (_extract_cause_words(answer_key) & _extract_cause_words(report)) - {answer_key.get("service")}
    grade = "full" if len(shared_words) >= 2 else "partial"
    return {"reason": f"Long words in common: {len(shared_words)}.", "grade": grade}


def _extract_cause_words(fields: Fields) -> set[str]:
    return set(LONG_WORD_PATTERN.findall(str(fields.get("cause")).lower()))


def _build_task(specialist: str, service: str) -> Fields:
    return {"specialist": specialist, "service": service, "question": "Is it the cause?", "after": []}


def _build_change_claims(parsed: ParsedRequest, *services: str) -> list[Fields]:
    """Return a claim for the first listed change of each of `services`, which is the one nearest to the alert."""
    claims: dict[str, Fields] = {}
    for observation_id, lines in parsed.observations.items():
        for match in filter(None, map(CHANGE_LINE_PATTERN.fullmatch, lines)):
            claim = {"service": match["service"], "observation": observation_id, "quote": match["change"]}
            claims.setdefault(match["service"], claim)
    return [claims[service] for service in services if service in claims]
