"""The simulation engine: `system` defines an application, `traffic` runs requests, and `recording` builds telemetry.

An incident's fingerprint depends on the order of random draws, so adding or reordering a draw changes every
simulated incident and invalidates the runs recorded on it.
"""
