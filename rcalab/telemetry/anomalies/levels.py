"""The levels of one time series before and after the alert, estimated so that a flawed baseline hides no change."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rcalab.telemetry.anomalies.grouping import FloatArray
from rcalab.telemetry.anomalies.scoring import MAX_ALERT_DELAY_SECONDS, MIN_RELATIVE_NOISE, TimeWindows

MAD_TO_STANDARD_DEVIATION = 1.4826  # For a normal distribution.
MIN_ROBUST_SAMPLES = 4  # The median of fewer samples is moved by a single faulty one.
MIN_TREND_SAMPLES = 12
MIN_TREND_SECONDS = 240  # Over a shorter time, the smoothing of a rate looks like a trend.
MAX_DETRENDED_SPREAD_RATIO = 0.5  # A trend is removed only if that reduces the spread to this fraction.
EARLIER_EPISODE_WEIGHT = 0.15  # One earlier episode is an earlier fault. Several are the normal behaviour.
MIN_EPISODE_DENSITY = 0.9


class Baseline(NamedTuple):
    level: float
    spread: float
    note: str = ""  # Where the level comes from, if it is not the series' median before the alert.


@dataclass(frozen=True, kw_only=True, slots=True)
class Levels:
    """The measured samples of a series, with its baselines and the levels that it holds after the alert."""

    times: FloatArray
    values: FloatArray
    before_count: int
    after_count: int
    baselines: list[Baseline]  # The first is the default. Empty if there are no samples before the alert.
    # The levels reached for a third of the time: rates lag, faults are intermittent, and spikes are noise.
    high: float
    low: float


class Episode(NamedTuple):
    """When a series was at its new level."""

    onset: float
    novelty: float  # From 0, if the baseline was always at that level, to 1 if it never was.


def compute_median(values: FloatArray) -> float:
    """Return the median. For the short arrays here, this is several times faster than np.median."""
    ordered = np.sort(values)
    return float(ordered[(values.size - 1) // 2] + ordered[values.size // 2]) / 2


def estimate_baseline(values: FloatArray, note: str = "") -> Baseline:
    level = compute_median(values)
    return Baseline(level, MAD_TO_STANDARD_DEVIATION * compute_median(np.abs(values - level)), note)


def measure_levels(times: FloatArray, values: FloatArray, windows: TimeWindows, change_time: float) -> Levels | None:
    """Return the levels of a series, or None if it has no samples after the alert.

    `change_time` is the time of the service's last recorded change before the alert, or minus infinity.
    """
    before_count, unchanged_count = times.searchsorted((windows.split, change_time)).tolist()
    after_count = times.size - before_count
    if not after_count:
        return None
    after_values = np.sort(values[before_count:])
    high_index = (after_count - 1) * 2 // 3
    high = float(after_values[high_index])
    low = float(after_values[after_count - 1 - high_index])
    baselines = [estimate_baseline(values[:before_count])] if before_count else []
    if 1 < before_count < MIN_ROBUST_SAMPLES:
        baselines.append(estimate_baseline(values[: before_count - 1], "baseline without its last sample"))
    if 0 < unchanged_count < before_count:
        baselines.append(estimate_baseline(values[:unchanged_count], "baseline before its change"))
    if before_count >= MIN_TREND_SAMPLES and windows.split - times[0] >= MIN_TREND_SECONDS:
        if baselines[0].spread > MIN_RELATIVE_NOISE * abs(baselines[0].level) / 2:
            baselines[0] = _remove_trend(times, values, before_count, baselines[0])
        baselines += _find_recovered_baseline(values[:before_count], baselines[0])
    return Levels(
        times=times,
        values=values,
        before_count=before_count,
        after_count=after_count,
        baselines=baselines,
        high=high,
        low=low,
    )


def _remove_trend(times: FloatArray, values: FloatArray, before_count: int, baseline: Baseline) -> Baseline:
    """Return the level that a linear drift reaches at the alert, or `baseline` if there is no such drift."""
    half = before_count // 2
    durations = times[half : 2 * half] - times[:half]
    if not durations.all():
        return baseline
    slope = compute_median((values[half : 2 * half] - values[:half]) / durations)
    detrended = estimate_baseline(values[:before_count] - slope * (times[:before_count] - times[before_count]))
    if detrended.spread > MAX_DETRENDED_SPREAD_RATIO * baseline.spread:
        return baseline
    # The drift that is expected after the alert counts as noise.
    expected_drift = abs(slope) * float(times[-1] - times[before_count])
    return Baseline(detrended.level, detrended.spread + expected_drift, "after a drift")


def _find_recovered_baseline(before_values: FloatArray, baseline: Baseline) -> list[Baseline]:
    """Return the level of the last quarter of `before_values`, if an earlier fault raised most of the others."""
    last_values = before_values[-(before_values.size // 4) :]
    if not 0 <= last_values.max() < baseline.level / 2:
        return []
    return [estimate_baseline(last_values, "baseline after an earlier episode")]


def find_episode(levels: Levels, before: float, after: float, windows: TimeWindows, change_time: float) -> Episode:
    """Locate the change from `before` to `after`, and measure how often the baseline had the new level too."""
    progress = (levels.values - before) / (after - before)
    # The episode is the run with the largest excess of changed samples over unchanged ones that ends after the alert.
    excess = np.concatenate(([0], np.cumsum(np.where(progress > 0.25, 1, -1))))
    lowest_excess = np.minimum.accumulate(excess)
    first_end = levels.before_count + 1
    end = first_end + int((excess - lowest_excess)[first_end:].argmax())
    start = min(int(np.flatnonzero(excess[: end + 1] == lowest_excess[end])[-1]), end - 1)
    is_changed = progress > 0.5
    if start < levels.before_count and not is_changed[levels.before_count - 1]:
        start = levels.before_count + int((progress[levels.before_count :] > 0.25).argmax())  # It had recovered.
    onset = float(levels.times[start])

    # A level that began with the service's own change is new, however long before the alert that was.
    follows_change = abs(onset - change_time) <= MAX_ALERT_DELAY_SECONDS
    baseline_end = min(windows.recent, change_time) if follows_change else windows.recent
    # The last sample before the alert can include the fault, because it aggregates an interval.
    early_flags = is_changed[: min(levels.times.searchsorted(baseline_end), max(levels.before_count - 1, 0))]
    changed_indices = np.flatnonzero(early_flags)
    if not changed_indices.size:
        return Episode(onset, 1.0)
    fraction = changed_indices.size / early_flags.size
    is_single_episode = changed_indices.size >= MIN_EPISODE_DENSITY * (changed_indices[-1] - changed_indices[0] + 1)
    has_recovered = np.count_nonzero(~is_changed[changed_indices[-1] : levels.before_count]) >= 2
    if is_single_episode and has_recovered and is_changed[-1]:
        fraction *= EARLIER_EPISODE_WEIGHT
    return Episode(onset, 1 - fraction)
