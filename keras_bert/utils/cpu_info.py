"""The number of CPUs that this process may use, and their instruction sets."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from keras_bert.utils import compat

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")


def get_cpu_count() -> int:
    """Returns TensorFlow's intra-op thread setting, or else the number of usable CPUs.

    That number is the smaller of the affinity mask's size and the container's CPU quota. A
    fractional quota rounds up.
    """
    tf = sys.modules.get("tensorflow")
    if tf and (thread_count := tf.config.threading.get_intra_op_parallelism_threads()):
        return thread_count
    if sys.platform != "linux":
        return os.cpu_count() or 1
    return min([len(os.sched_getaffinity(0)), *map(math.ceil, _read_cpu_quotas())])


def supports_bfloat16() -> bool:
    """Returns False for an x86 processor without bfloat16 instructions, and otherwise True."""
    return not _is_x86_without("AVX512BF16")


def supports_int8_dot_product() -> bool:
    """Returns False for an x86 processor without AVX-512 VNNI, and otherwise True."""
    return not _is_x86_without("AVX512VNNI")


def _is_x86_without(feature: str) -> bool:
    features = compat.get_cpu_features()
    return features.get("SSE", False) and not features.get(feature, False)


def _read_cpu_quotas() -> Iterator[float]:
    """Yields the quota, in CPUs, of this process's control group and of each ancestor."""
    for controllers, group in _read_control_groups():
        # A container may see its own group at the mount point, which `parents` includes.
        for path in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):
                if not controllers:  # cgroup v2; the quota "max" raises ValueError.
                    quota, period = (_CGROUP_ROOT / path / "cpu.max").read_text().split()
                else:
                    directory = _CGROUP_ROOT / "cpu" / path
                    quota = (directory / "cpu.cfs_quota_us").read_text()
                    period = (directory / "cpu.cfs_period_us").read_text()
                if int(quota) > 0:
                    yield int(quota) / int(period)


def _read_control_groups() -> Iterator[tuple[str, Path]]:
    """Yields the controllers and the relative path of each group that can limit CPU time."""
    with contextlib.suppress(OSError):
        for line in _CGROUP_MEMBERSHIP_FILE.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                yield controllers, Path(path.lstrip("/"))
