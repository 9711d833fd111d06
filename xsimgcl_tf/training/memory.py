"""Refuses a job that cannot fit in memory, before it starts."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from xsimgcl_tf.config.search_ranges import SEARCH_RANGES
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.errors import InputError
from xsimgcl_tf.training.plan import JobPlan

_GIB = 2**30
# Nodes, and both directions of every edge, are indexed with int32.
_MAX_PAIR_COUNT = 2**30 - 1
_CGROUP_ROOT, _CGROUP_MEMBERSHIPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def check_memory(plan: JobPlan, worker_count: int) -> None:
    """Raises `InputError` if the job has too many pairs, or needs more memory than this process can get."""
    if len(plan.split.full) > _MAX_PAIR_COUNT:
        raise InputError(f"The data has more than {_MAX_PAIR_COUNT:,} pairs, which is the limit. Raise --k_core.")
    required_bytes, available_bytes = estimate_peak_bytes(plan, worker_count), get_available_bytes()
    if required_bytes > available_bytes:
        raise InputError(
            f"This job needs about {required_bytes / _GIB:.1f} GB of memory, and {available_bytes / _GIB:.1f} GB is "
            f"available. Lower --embedding_size (up to {_get_max_width(plan.settings)}) or --batch_size, or drop rare "
            "users and items with --k_core. To try anyway, give --nocheck_memory."
        )


def estimate_peak_bytes(plan: JobPlan, worker_count: int = 1) -> int:
    """Returns roughly what one process needs at its peak, beyond the data that it already holds."""
    settings, interactions, width = plan.settings, plan.split.full, _get_max_width(plan.settings)
    user_count, item_count = interactions.matrix.shape
    sharded_table_count = (plan.model_class.table_count + bool(settings.averaging)) / worker_count
    table_count = sharded_table_count + (4 if worker_count == 1 else 6)
    batch_row_count = min(settings.batch_size, len(interactions)) * (16 + 2 * (settings.candidates or 0))
    embedding_bytes = 4 * width * (table_count * (user_count + item_count) + batch_row_count)
    score_bytes = min(8 * user_count * item_count, _GIB)
    item_knn_bytes = 2400 * item_count * bool(settings.neighbour_weight)
    # A hop stores a partial sum for every 16 neighbours, in both directions.
    pair_bytes = (64 + width / 2 / worker_count) * len(interactions)
    return int(0.5 * _GIB + embedding_bytes + pair_bytes + score_bytes + item_knn_bytes)


def get_available_bytes() -> int:
    """Returns the free memory, within the limits of this process's cgroups and of its SLURM job."""
    resident_bytes = psutil.Process().memory_info().rss
    limits = [*_list_cgroup_limits(), *_list_slurm_limits()]
    return max(min([psutil.virtual_memory().available, *(limit - resident_bytes for limit in limits)]), 0)


def _list_cgroup_limits() -> Iterator[int]:
    """A limit on any ancestor of the process's cgroup applies too."""
    for line in _CGROUP_MEMBERSHIPS.read_text().splitlines() if _CGROUP_MEMBERSHIPS.exists() else ():
        _, controllers, cgroup = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, file_name = (
            (_CGROUP_ROOT / "memory", "memory.limit_in_bytes") if controllers else (_CGROUP_ROOT, "memory.max")
        )
        relative_path = PurePosixPath(cgroup.lstrip("/"))
        for path in (mount / directory / file_name for directory in (relative_path, *relative_path.parents)):
            if path.exists() and (text := path.read_text().strip()).isdecimal():
                yield int(text)


def _list_slurm_limits() -> Iterator[int]:
    """SLURM may enforce `--mem` or `--mem-per-cpu` without a cgroup. Both are in MiB, and 0 means no limit."""
    cpu_count = int(os.environ.get("SLURM_CPUS_ON_NODE", 1))
    for name, factor in (("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", cpu_count)):
        if mebibytes := int(os.environ.get(name, 0)):
            yield mebibytes * factor * 2**20


def _get_max_width(settings: Settings) -> int:
    is_tuned = "embedding_size" in (settings.tune or ())
    directions = SEARCH_RANGES["embedding_size"].list_values(settings.embedding_size) if is_tuned else []
    return int(max([settings.embedding_size, *map(max, directions)]))
