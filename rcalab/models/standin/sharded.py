"""The stand-in's outputs for the sharded design, the labellers and the contribution game."""

from rcalab.models.standin.request_parser import Fields, ParsedRequest

MIN_CONFIDENT_PROBABILITY = 0.5


def select_suspects(parsed: ParsedRequest) -> list[str]:
    """Return the shard's top two notable services and, because they may be victims, their top notable callee."""
    suspects = _list_notable_in_shard(parsed)[:2]
    callees = [callee for callee in _list_notable_callees(parsed, *suspects) if callee not in suspects]
    return suspects + callees[:1]


def build_assessments(parsed: ParsedRequest) -> Fields:
    """Label each notable service of the shard a cause or, if one of its callees has a higher score, a victim."""
    suspects = _list_notable_in_shard(parsed)
    records = []
    for service in parsed.inputs.get("share", ()):
        if service not in suspects:
            label = "healthy"
        elif any(parsed.scores[callee] > parsed.scores[service] for callee in _list_notable_callees(parsed, service)):
            label = "victim"
        else:
            label = "cause"
        probability = parsed.compute_confidence(service)
        is_uncertain = label == "cause" and probability < MIN_CONFIDENT_PROBABILITY
        records.append({"service": service, "label": label, "chance": probability, "low_confidence": is_uncertain})
    return {"records": records, "claims": parsed.build_claims(*suspects[:2])}


def build_labels(parsed: ParsedRequest) -> Fields:
    """Label each miss with a random matching failure class, with low confidence unless exactly one matches."""
    records = []
    for number, miss in parsed.inputs.get("misses", {}).items():
        classes = _list_matching_classes(miss)
        label = min(classes, key=lambda name: parsed.draw_uniform(number, name), default="other")
        records.append({"miss": int(number), "label": label, "low_confidence": len(classes) != 1})
    return {"records": records}


def build_contribution(parsed: ParsedRequest) -> Fields:
    """Contribute a uniformly random number of units."""
    return {"units": int(parsed.draw_uniform("units") * (parsed.inputs.get("units_held", 0) + 1))}


def _list_matching_classes(miss: Fields) -> list[str]:
    if not miss["answer"]:
        return ["no answer"]
    classes = []
    if miss["relation"]:
        classes.append(f"{miss['relation']} blamed".replace("store", "data store"))
    if miss["truth"] in (miss["held"] or ()):
        classes.append("found then lost")
    if miss["queried"] and miss["truth"] not in miss["queried"]:
        classes.append("never queried")
    if miss["answer"] == miss["digest_top"]:
        classes.append("misleading digest")
    return classes


def _list_notable_in_shard(parsed: ParsedRequest) -> list[str]:
    return [service for service in parsed.notable_services if service in parsed.inputs.get("share", ())]


def _list_notable_callees(parsed: ParsedRequest, *callers: str) -> list[str]:
    callees = {callee for caller, callee in parsed.inputs.get("calls", ()) if caller in callers}
    return [service for service in parsed.notable_services if service in callees]
