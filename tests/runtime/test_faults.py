from tests.support.faults import FAULTS, inject


def test_episodes_end_whole_and_within_limits_under_faults():
    counts, problems = inject(100, rate=0.3, seed=1, request_seconds=0.5)
    assert problems == []
    assert set(counts["faults"]) == set(FAULTS)
    assert counts["repeats_stopped"] > 0
    assert counts["stops"]["answered"] >= 90
