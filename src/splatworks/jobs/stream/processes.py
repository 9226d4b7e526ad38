"""How many of a stream's segments one machine encodes at once. The file is the same for any number."""

from splatworks.cores import usable_cores
from splatworks.jobs.stream.flow import dis_flow
from splatworks.jobs.stream.units import Units
from splatworks.kernels import devices
from splatworks.runs.budget import memory_bytes
from splatworks.runs.cluster.worker import is_worker

_LEAST_PICTURES = 1000  # of all cameras together; fewer are encoded before a helper has paid for its start
_MEMORY_SHARE = 0.5
_OWN_BYTES = 500e6  # of a process with its libraries
_WORKING_BYTES, _SOURCE_BYTES = 130, 30  # for each pixel of all cameras: in the encoder, and in video decoders


def local_processes(units: Units) -> int:
    """One for each core, as memory allows. A GPU, SAM 2 and a user's flow estimator stay in this process."""
    setup, take = units.encoding.setup, units.take
    is_portable = setup.backend is devices.CPU and setup.method.flow is dis_flow and not setup.method.segmenter
    # A cluster has divided its node's memory already.
    if is_worker() or not is_portable or len(take.numbers) * len(take.playbacks) < _LEAST_PICTURES:
        return 1
    working = sum(camera.width * camera.height for camera in units.encoding.cameras)
    source = sum(playback.recording.size[0] * playback.recording.size[1] for playback in take.playbacks)
    needed = _OWN_BYTES + _WORKING_BYTES * working + _SOURCE_BYTES * source
    roomy = int(_MEMORY_SHARE * (memory_bytes(setup.backend.device) or 0) / needed)
    return max(1, min(usable_cores(), roomy))
