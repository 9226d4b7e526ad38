"""The stopwatch's sums, on a clock that the test turns."""

from splatworks.runs import costs


def test_busy_cores_count_only_what_was_timed_here(monkeypatch):
    now = {"wall": 0.0, "processor": 0.0}
    monkeypatch.setattr(costs.time, "perf_counter", lambda: now["wall"])
    monkeypatch.setattr(costs, "_processor_seconds", lambda: now["processor"])
    clock = costs.Stopwatch()
    for name, wall, processor in ("training", 1, 1), ("saving", 0.01, 0.02), ("training", 3, 9):
        with clock.stage(name):
            now.update(wall=now["wall"] + wall, processor=now["processor"] + processor)
    clock.add("training", 100)
    assert round(clock.seconds["training"]) == 104
    assert clock.busy_cores == {"training": 2.5}
