"""Splitting of wide metric headers, such as `payment_gateway_queue_depth`, into a service and a metric."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from rcalab.errors import InputError

_SERVICE_SUFFIXES = ("service", "svc", "server", "api", "gateway")


class HeaderSplit(NamedTuple):
    service: str
    metric: str


def split_headers(
    headers: Sequence[str], known_services: Collection[str], resolved_splits: Mapping[str, HeaderSplit]
) -> dict[str, HeaderSplit]:
    """Return the split of each header that contains an underscore. Raises InputError if one is ambiguous.

    The longest matching name in `known_services` takes precedence. Other headers are resolved by comparison, also with
    `resolved_splits`, which are the table's headers that are already split.
    """
    candidates = {header: splits for header in headers if (splits := _list_splits(header))}
    certain_splits = {}
    for header, splits in candidates.items():
        if known_splits := [split for split in splits if split.service in known_services]:
            certain_splits[header] = known_splits[-1]
        elif len(splits) == 1:
            certain_splits[header] = splits[0]
    resolver = _SplitResolver(
        [*candidates.values(), *filter(None, map(_list_splits, resolved_splits))],
        [*certain_splits.values(), *resolved_splits.values()],
    )
    inferred_splits = {
        header: resolver.choose_split(header, splits)
        for header, splits in candidates.items()
        if header not in certain_splits
    }
    return certain_splits | inferred_splits


def _list_splits(header: str) -> list[HeaderSplit]:
    """Return the split of `header` at each inner underscore, by increasing length of the service name."""
    indices = [index for index in range(1, len(header) - 1) if header[index] == "_"]
    return [HeaderSplit(header[:index], header[index + 1 :]) for index in indices]


class _SplitResolver:
    """Chooses among the splits of a header by comparing it with the table's other headers."""

    def __init__(self, candidates: Collection[list[HeaderSplit]], certain_splits: Collection[HeaderSplit]) -> None:
        self._certain_services = {split.service for split in certain_splits}
        self._certain_metrics = {split.metric for split in certain_splits}
        self._second_words: dict[str, list[str]] = defaultdict(list)  # By first word, one for each header.
        self._first_words: dict[str, set[str]] = defaultdict(set)  # By candidate metric.
        for splits in candidates:
            first_word, remainder = splits[0]
            self._second_words[first_word].append(remainder.split("_")[0])
            for split in splits:
                self._first_words[split.metric].add(first_word)

    def choose_split(self, header: str, splits: list[HeaderSplit]) -> HeaderSplit:
        """Return the first of `splits`, unless other headers indicate a longer service name."""
        shortest, *longer_splits = splits
        is_certain_service = shortest.service in self._certain_services
        alternative = None
        if not self._is_shared_metric(shortest.metric):
            # `order_db_cpu` next to `web_cpu`, when no other service has a `db_cpu`.
            alternative = next((split for split in longer_splits if self._is_plausible_metric(split.metric)), None)
        if alternative and alternative.metric in self._certain_metrics and not is_certain_service:
            return alternative
        if alternative or (not is_certain_service and self._can_extend_service(shortest)):
            longer_service = (alternative or longer_splits[0]).service
            raise InputError(
                f"column {header!r} may belong to the service {shortest.service!r} or to {longer_service!r}. List the "
                f"services (`services: [{longer_service}, ...]` in incident.yaml), or use the columns time, service, "
                "metric, value."
            )
        return shortest

    def _is_shared_metric(self, metric: str) -> bool:
        return len(self._first_words[metric]) > 1

    def _is_plausible_metric(self, metric: str) -> bool:
        return self._is_shared_metric(metric) or metric in self._certain_metrics

    def _can_extend_service(self, split: HeaderSplit) -> bool:
        """Return whether the first word of `split.metric` could be part of the service name."""
        second_words = self._second_words[split.service]
        # `cart_store_cpu` and `cart_store_mem`, with no `cart_cpu`.
        has_common_second_word = len(second_words) > 1 and len(set(second_words)) == 1
        return has_common_second_word or split.metric.split("_")[0] in _SERVICE_SUFFIXES
