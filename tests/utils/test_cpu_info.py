import os

import pytest
import tensorflow as tf

from keras_bert.utils import cpu_info


@pytest.mark.parametrize(
    ("membership", "contents", "expected_count"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/pod/box", {"pod/cpu.max": "400000 100000", "pod/box/cpu.max": "max 100000"}, 4),
        ("0::/", {"cpu.max": "9000000 100000"}, 64),
        (
            "3:cpu,cpuacct:/a",
            {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
            1,
        ),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ("0::/", {}, 64),
    ],
)
def test_get_cpu_count_honours_the_container_quota(
    membership, contents, expected_count, tmp_path, monkeypatch
):
    for name, content in (contents | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(cpu_info, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cpu_info, "_CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(tf.config.threading, "get_intra_op_parallelism_threads", lambda: 0)
    assert cpu_info.get_cpu_count() == expected_count
