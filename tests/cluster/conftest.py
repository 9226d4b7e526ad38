import os
from pathlib import Path

import pytest

with pytest.MonkeyPatch.context() as patch:  # left on the path, benchmarks/sags.py would hide tests/sags
    patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import stream_studio  # noqa: F401

# Ray reads these on import. Without the second, it looks for a route to the internet to learn its own address.
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
