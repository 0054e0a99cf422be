"""How many threads a process gets, and where they run."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import tensorweld as tw
from tensorweld.system import cores


def test_the_thread_count_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("TENSORWELD_THREADS", "5")
    assert cores.default_thread_count() == 5
    monkeypatch.setenv("TENSORWELD_THREADS", "many")
    with pytest.raises(tw.ArgumentError, match="got 'many'"):
        cores.default_thread_count()


@pytest.mark.posix
@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {}, 12),
        ("0::/", {"cpu.max": "max 100000"}, 12),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "9900000 100000"}, 12),
        ("0::/pod/app", {"pod/cpu.max": "50000 100000", "pod/app/cpu.max": "400000 100000"}, 1),
        ("5:memory:/\n4:cpu,cpuacct:/hidden", {"cpu,cpuacct/cpu.cfs_quota_us": "200000"}, 2),
        ("4:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, 12),
    ],
)
def test_the_thread_count_respects_affinity_and_quotas(tmp_path, monkeypatch, membership, files, expected):
    for name, text in {"cgroup": membership, "cpu,cpuacct/cpu.cfs_period_us": "100000", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.delenv("TENSORWELD_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(12)))
    monkeypatch.setattr(cores, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    assert cores.default_thread_count() == expected


@pytest.mark.posix
def test_pinning_a_thread_leaves_the_others_free():
    usable = cores.usable_cores()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(cores.pin_this_thread, usable[-1]).result()
        assert thread.submit(cores.usable_cores).result() == usable[-1:]
    assert cores.usable_cores() == usable
