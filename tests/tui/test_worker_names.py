import pytest

from harness_tui.tui.features.team.panel import shorten_worker_name


@pytest.mark.parametrize(
    ("name", "expected"), [("build-01.eu.example.com", "build-01"), ("10.0.0.7", "10.0.0.7"), ("gpu.2", "gpu.2")]
)
def test_the_roster_omits_a_workers_domain(name, expected):
    assert shorten_worker_name(name) == expected
