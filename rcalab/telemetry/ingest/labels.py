"""Label sets: their text form, and the service that they identify."""

import re
from collections.abc import Mapping
from functools import cache

from rcalab.telemetry.ingest.source import normalize_header

UNKNOWN_SERVICE = "unknown_service"  # The default of OpenTelemetry and Loki.
POD_LABELS = frozenset({"pod", "podname", "k8spodname", "kubernetespodname"})
# The labels that can name the service, in order of preference and as normalize_header returns them. A pod precedes its
# container, because sidecars and containers called `server` are shared by all services.
_SERVICE_LABELS = """
    servicename service destinationworkload destinationservicename app application appname appkubernetesioname
    k8sdeploymentname deployment k8sstatefulsetname statefulset k8sdaemonsetname daemonset workload
    containerlabelcomdockercomposeservice composeservice pod podname k8spodname kubernetespodname
    container containername k8scontainername component job name
""".split()  # noqa: SIM905
# Values that name the collector of the data instead of its subject.
_COLLECTOR_PATTERN = re.compile(
    r"^POD$|^unknown(_service.*)?$|kubelet$|cadvisor$|kube-state-metrics$|^kubernetes-(pods|nodes|service-endpoints)"
)
_RANDOM_CHARACTER = "[bcdfghjklmnpqrstvwxz2456789]"  # The alphabet of the names that Kubernetes generates.
_REPLICA_SET_SUFFIX = rf"-(?:{_RANDOM_CHARACTER}{{6,10}}|(?=[a-z]*\d)[a-z0-9]{{8,10}})"
_DEPLOYMENT_POD_PATTERN = re.compile(rf"(.+?){_REPLICA_SET_SUFFIX}-[a-z0-9]{{5}}")
_OTHER_POD_PATTERN = re.compile(rf"(.+?)(?:-\d+|(?:-\d{{8,}})?-{_RANDOM_CHARACTER}{{5}}|{_REPLICA_SET_SUFFIX})")
_LABEL_PATTERN = re.compile(r'"?([^\s,={}"]+?)"?\s*(?:=|(?<="):)\s*(?:"((?:[^"\\]|\\.)*)"|([^,]*))')


def parse_labels(text: str) -> dict[str, str]:
    """Parse `key=value` or `key="value"` pairs that are separated by commas, with or without braces."""
    if text.startswith("{"):
        text = text[1:].removesuffix("}")
    if "=" not in text and '"' not in text:  # Datadog writes `key:value`.
        text = re.sub(r"(^|,)([^,:]+):", r"\1\2=", text)
    return {key: re.sub(r"\\(.)", r"\1", quoted) or bare.strip() for key, quoted, bare in _LABEL_PATTERN.findall(text)}


def format_labels(labels: Mapping[str, str | None]) -> str | None:
    """Return the value of the `labels` column. An empty label is absent, as in Prometheus."""
    pairs = (
        f"{re.sub(r'[\s,={}"]', '_', key)}={_quote_value(value)}" for key, value in sorted(labels.items()) if value
    )
    return ",".join(pairs) or None


def _quote_value(value: str) -> str:
    value = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", value).strip()
    if not re.search(r'[,"]', value):
        return value
    return '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'


def resolve_pod_name(name: str, *, is_pod: bool) -> str:
    """Return the workload of the pod or replica set `name`, or else `name`.

    Unless `is_pod`, only the pods of a Deployment are recognized, because a service can be called `shard-1`.
    """
    match = _DEPLOYMENT_POD_PATTERN.fullmatch(name) or (is_pod and _OTHER_POD_PATTERN.fullmatch(name))
    return match[1] if match else name


def extract_service(labels: Mapping[str, str], explicit_label: str | None) -> tuple[str | None, dict[str, str]]:
    """Return the service that `labels` identify, if any, and the other labels. `explicit_label` takes precedence."""
    keys = {_normalize_key(key): key for key, value in labels.items() if value and key != "__name__"}
    explicit_key = _normalize_key(explicit_label or "")
    for candidate in (explicit_key, *_SERVICE_LABELS):
        if candidate not in keys:
            continue
        value = labels[keys[candidate]]
        if candidate in POD_LABELS:
            return resolve_pod_name(value, is_pod=True), dict(labels)
        if candidate == explicit_key or not _COLLECTOR_PATTERN.search(value):
            return value, {key: other for key, other in labels.items() if key != keys[candidate]}
    return None, dict(labels)


_normalize_key = cache(normalize_header)
