import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalkit.design.pricing import (
    RaterSession,
    compute_reward_cents,
    count_required_raters,
    estimate_cost,
    plan_session,
    plan_sessions,
)
from evalkit.study.settings import CrowdSettings
from evalkit.study.tasks import Task
from tests.design.groups import build_group


def test_cost_matches_prolific_pricing_example():
    sessions = {"fluency": RaterSession(hit_count=20, check_count=2, minutes=10)}
    assert estimate_cost({build_group("fluency"): 1000}, sessions, CrowdSettings()) == (1000, 50, 10, 2.00, 133.30)


@given(st.integers(3, 60), st.integers(0, 20), st.floats(5, 30), st.integers(1, 500), st.floats(6, 40))
def test_session_fits_duration_and_pays_hourly_rate(minutes, hits_per_check, seconds, capacity, hourly_rate):
    settings = CrowdSettings(run_minutes=minutes, hits_per_check=hits_per_check, hourly_rate=hourly_rate)
    session = plan_session(Task(kind="pairwise", seconds=seconds), settings, capacity)
    assert 1 <= session.hit_count <= capacity
    assert 120 + (session.hit_count + session.check_count) * seconds <= session.minutes * 60 + 1e-6
    assert session.minutes <= minutes
    assert compute_reward_cents(session.minutes, settings) * 60 / session.minutes >= hourly_rate * 100 - 1e-3


@pytest.mark.parametrize(("item_count", "expected_hit_count"), [(100, 8), (5, 5)])
def test_session_is_limited_by_rater_caps_and_prompts(item_count, expected_hit_count):
    rater_caps = {build_group("fluency", item_count): 4 for _ in range(2)}
    assert plan_sessions(rater_caps, CrowdSettings())["fluency"].hit_count == expected_hit_count


@pytest.mark.parametrize(
    ("hit_count", "rater_cap", "expected_count"),
    [(2, 10, 15), (10, 3, 10), (10, 10, 5)],
    ids=["session length", "rater cap", "votes per prompt"],
)
def test_required_raters_satisfy_tightest_constraint(hit_count, rater_cap, expected_count):
    group = build_group("fluency", 6)
    missing, sessions = {group: {item.id: 5 for item in group.items}}, {"fluency": RaterSession(hit_count, 0, 10)}
    assert count_required_raters(missing, {group: rater_cap}, sessions) == expected_count
