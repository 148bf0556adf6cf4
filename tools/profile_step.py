"""Where a training step's time goes, by TensorFlow's profiler.

python -m tools.profile_step
python -m tools.profile_step --avx2 mobilenet_v3_small
"""

import collections
import re
import tempfile
from pathlib import Path

from recipes._command import start_tensorflow
from tools import _measuring

# The first pattern that matches an operation's type gives its kind.
_KINDS = {
    "Depthwise": "Depthwise",
    "Convolutions, matmul": "Conv|MatMul",
    "Batch norm": "BatchNorm|CpuExecutable",
    "Adam": "Adam",
    "The rest": "",
}
# A kernel's event is named "node:Operation". The others enclose them, or are parts of an XLA call.
_EVENT_PATTERN = r"[^:\s]+:(\w+)|(CpuExecutable)::ExecuteAsyncOnStream"
_WARM_UP_STEPS, _STEP_COUNT, _BATCH = 2, 5, 60


def time_by_kind(name: str) -> collections.Counter[str]:
    import tensorflow as tf
    from tensorflow.tsl.profiler.protobuf import xplane_pb2

    with tempfile.TemporaryDirectory() as directory:

        def switch_profiler(done: int) -> None:
            if done == _WARM_UP_STEPS:
                tf.profiler.experimental.start(directory)
            elif done == _STEP_COUNT:
                tf.profiler.experimental.stop()

        _measuring.run_first_steps(name, _BATCH, _STEP_COUNT, switch_profiler)
        (trace,) = Path(directory).rglob("*.xplane.pb")
        planes = xplane_pb2.XSpace.FromString(trace.read_bytes()).planes
    times: collections.Counter[str] = collections.Counter()
    for plane in planes:
        for event in (event for line in plane.lines for event in line.events):
            if found := re.fullmatch(_EVENT_PATTERN, plane.event_metadata[event.metadata_id].name):
                operation = found[1] or found[2]
                kinds = (kind for kind, pattern in _KINDS.items() if re.search(pattern, operation))
                times[next(kinds)] += event.duration_ps
    return times


def main() -> None:
    parser = _measuring.parser(__doc__)
    parser.add_argument("networks", nargs="*", choices=_measuring.NETWORKS, help="default: all")
    _measuring.add_avx2_argument(parser)
    options = parser.parse_args()
    if options.avx2:
        _measuring.limit_to_avx2()
    start_tensorflow()
    rows = []
    for name in options.networks or _measuring.NETWORKS:
        times = time_by_kind(name)
        rows.append([name, *(f"{times[kind] / times.total():.0%}" for kind in _KINDS)])
    _measuring.show(["Network", *_KINDS], rows, "Batch norm includes the activation after it.")


if __name__ == "__main__":
    main()
