"""The units that dashboards write in cells, such as `1.27 GiB`."""

# The factor to the base unit, by base unit and symbol. The base unit of plain numbers is "".
_FACTORS: dict[str, dict[str, float]] = {
    "": {"K": 1e3, "k": 1e3, "M": 1e6, "Mil": 1e6, "Bil": 1e9},
    "%": {"%": 1},
    "seconds": {
        **{"ns": 1e-9, "us": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "sec": 1},
        **{"min": 60, "mins": 60, "h": 3600, "hour": 3600, "hours": 3600, "day": 86400, "days": 86400},
    },
    "bytes": {
        **{"B": 1, "kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12},
        **{"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30},
    },
    "bytes/s": {
        **{"B/s": 1, "kB/s": 1e3, "KB/s": 1e3, "MB/s": 1e6, "GB/s": 1e9},
        **{"KiB/s": 2**10, "MiB/s": 2**20, "GiB/s": 2**30},
    },
    "bits/s": {"b/s": 1, "kb/s": 1e3, "Mb/s": 1e6, "Gb/s": 1e9, "bps": 1, "kbps": 1e3, "Mbps": 1e6, "Gbps": 1e9},
    "events/s": {
        f"{prefix}{symbol}": factor
        for prefix, factor in {"": 1, "m": 1e-3, "k": 1e3, "K ": 1e3, "M": 1e6, "M ": 1e6}.items()
        for symbol in ("req/s", "ops/s", "c/s", "p/s", "io/s", "rd/s", "wr/s", "reqps", "rps", "ops")
    },
}
BASE_UNITS = {symbol: base_unit for base_unit, factors in _FACTORS.items() for symbol in factors}
UNIT_FACTORS = {symbol: float(factor) for factors in _FACTORS.values() for symbol, factor in factors.items()}
QUANTITY_PATTERN = rf"^(?<number>.*\d) ?(?<unit>{'|'.join(UNIT_FACTORS)})$"
