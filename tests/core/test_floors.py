"""Floors on accuracy and ceilings on harm, a little outside the figures of the manual."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))

from comparison import absence, accuracy, suites


def test_injected_faults_are_restored_and_seldom_run_wrong():
    counts = accuracy.measure_on(suites.broken_v1()[::2])["all"]
    assert counts["cases"] > 3000
    assert counts["restored"] >= 0.94 * counts["cases"]
    assert counts["hands_free"] >= 0.76 * counts["needing_no_help"]
    assert counts["harmed"] + counts["partly_harmed"] <= 0.001 * counts["cases"]
    assert counts["unsound"] == 0


def test_calls_with_no_right_repair_seldom_run():
    counts = absence.measure_on(absence.small_catalogs())
    for kind, ceiling in {"tool": 0.02, "parameter": 0.005, "required": 0.015}.items():
        assert counts[kind]["cases"] > 50
        assert counts[kind]["ran"] <= ceiling * counts[kind]["cases"], kind
