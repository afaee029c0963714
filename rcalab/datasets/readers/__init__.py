"""Readers that convert telemetry files to incidents. Each directory layout has a row in `datasets.READERS`."""
