from pathlib import Path

import pytest

with pytest.MonkeyPatch.context() as patch:  # left on the path, benchmarks/sags.py would hide tests/sags
    patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import stream_studio  # noqa: F401
