"""Traces a few steps for TensorBoard's profile tab, with a row for each part of the step."""

import collections
import importlib.util
import logging
import re
from pathlib import Path
from typing import Any

from tensorflow.compiler.xla.service import hlo_pb2
from tensorflow.tsl.profiler.protobuf import xplane_pb2

from xsimgcl_tf import storage
from xsimgcl_tf.backend import tf
from xsimgcl_tf.errors import UsageError
from xsimgcl_tf.training.callbacks import Logs, StepCallback

_log = logging.getLogger(__name__)

STEP_PARTS = ("sampling", "propagation", "noise", "bpr", "info_nce", "optimizer")
_SCOPE = re.compile(rf"(?:^|/)({'|'.join(STEP_PARTS)})(?:_\d+)?(?=/)")
_WARM_UP_STEPS, _TRACED_STEPS = 5, 5


def check_profiler_available(output_directory: str | None) -> None:
    """Raises `UsageError` if there is nowhere to write a trace, and says what viewing it needs if that is missing."""
    if output_directory is None:
        raise UsageError("A profile is written to the run directory. Give an output_dir.")
    if importlib.util.find_spec("xprof") is None:
        _log.warning(
            "The trace is written, but TensorBoard needs xprof to show it. "
            'In the project\'s directory, install it with: pip install ".[profile]"'
        )


class Profiler(StepCallback):
    """Traces a few steps, after those that compile and warm up. `step_count` is the length of the phase."""

    def __init__(self, directory: Path, step_count: int) -> None:
        super().__init__()
        self._directory, self._step, self._is_tracing = directory, 0, False
        self._first_step = min(_WARM_UP_STEPS, step_count - 1)

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        if self._step == self._first_step:
            tf.profiler.experimental.start(str(self._directory))
            self._is_tracing = True

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        self._step += 1
        if self._step == self._first_step + _TRACED_STEPS:
            float(logs["loss"])  # Waits for the device.
            self.close()

    def close(self) -> None:
        """Ends and writes the trace, if one is being taken."""
        if self._is_tracing:
            self._is_tracing = False
            tf.profiler.experimental.stop()
            _annotate_trace(
                max(self._directory.glob("plugins/profile/*/*.xplane.pb"), key=lambda path: path.stat().st_mtime)
            )


def _annotate_trace(path: Path) -> None:
    """On a CPU the trace names XLA's kernels alone, as in `add_fusion.7`. This adds what each of them is part of."""
    space = xplane_pb2.XSpace.FromString(path.read_bytes())
    parts_by_kernel = _map_kernels_to_parts(space)
    for plane in (plane for plane in space.planes if plane.name == "/host:CPU" and plane.lines):
        origin = min(line.timestamp_ns for line in plane.lines)
        for line_id, (part, spans) in enumerate(_compute_spans(plane, origin, parts_by_kernel).items(), start=1):
            name = plane.event_metadata[identifier := max(plane.event_metadata) + 1]
            name.id, name.name = identifier, part
            line = plane.lines.add(id=line_id, name=f"step: {part}", timestamp_ns=origin)
            for start, end in spans:
                line.events.add(metadata_id=identifier, offset_ps=start, duration_ps=end - start)
    with storage.write_atomically(path) as temporary_path:
        temporary_path.write_bytes(space.SerializeToString())


def _map_kernels_to_parts(space: Any) -> dict[str, set[str]]:
    """Reads the step's compiled program from the trace. A kernel that fuses two parts belongs to both."""
    entries = (
        each for plane in space.planes if plane.name == "/host:metadata" for each in plane.event_metadata.values()
    )
    parts_by_kernel: dict[str, set[str]] = {}
    for entry in (entry for entry in entries if "_run_step_" in entry.name):
        program = hlo_pb2.HloProto.FromString(entry.stats[0].bytes_value).hlo_module
        parts_by_computation: dict[int, set[str]] = {}
        for computation in program.computations:  # A computation comes before those that call it.
            for kernel in computation.instructions:
                kernel_parts = set(_SCOPE.findall(kernel.metadata.op_name)[-1:])
                fused = kernel.called_computation_ids if kernel.opcode == "fusion" else ()
                parts_by_kernel[kernel.name] = kernel_parts.union(*(parts_by_computation[called] for called in fused))
            parts_by_computation[computation.id] = set().union(
                *(parts_by_kernel[kernel.name] for kernel in computation.instructions)
            )
    return parts_by_kernel


def _compute_spans(plane: Any, origin: int, parts_by_kernel: dict[str, set[str]]) -> dict[str, list[list[int]]]:
    """Returns, for each part, when any of its kernels ran, in picoseconds. A kernel's end is a separate event."""
    events = sorted(
        (1000 * (line.timestamp_ns - origin) + event.offset_ps, plane.event_metadata[event.metadata_id].name)
        for line in plane.lines
        for event in line.events
    )
    spans: dict[str, list[list[int]]] = {part: [] for part in STEP_PARTS}
    running_counts: collections.Counter[str] = collections.Counter()
    for time, name in events:
        for part in parts_by_kernel.get(name.removeprefix("end: "), ()):
            if not running_counts[part]:
                spans[part].append([time, time])
            running_counts[part] = max(running_counts[part] + (-1 if name.startswith("end: ") else 1), 0)
            spans[part][-1][1] = time
    return {part: part_spans for part, part_spans in spans.items() if part_spans}
