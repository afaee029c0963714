"""Names in the public benchmarks' telemetry that cannot be derived from a service name. Pseudonyms mask them too."""

from collections.abc import Collection

# Each application is identified by a service that no other application has.
APPLICATION_NAMES = {
    "productcatalogservice": ("hipstershop", "Hipster Shop", "Online Boutique"),
    "queue-master": ("weaveworks", "works.weave.socks", "sockshop", "sock-shop"),
    "ts-order-service": ("trainticket", "fdse.microservice"),
}
SERVICE_ALIASES = {
    "frontend": ("frontendservice",),
    "ts-verification-code-service": ("VerifyCode",),
    "ts-inside-payment-service": ("inside_pay_service", "inside_money"),
    "ts-food-service": ("foodsearch",),
}


def get_service_aliases(services: Collection[str]) -> dict[str, tuple[str, ...]]:
    """Return `Incident.aliases` for an incident with these `services`."""
    return {service: aliases for service, aliases in SERVICE_ALIASES.items() if service in services}


def get_application_names(services: Collection[str]) -> tuple[str, ...]:
    """Return `Incident.application` for an incident with these `services`."""
    return tuple(name for service, names in APPLICATION_NAMES.items() if service in services for name in names)
