"""Processor time that the viewer spends for a page: `python benchmarks/viewer.py [STREAM.gsv]`."""

import sys
import time
from collections.abc import Callable

import numpy as np
import torch

from splatworks import Splats
from splatworks.viewer.clouds import SplatCloud
from splatworks.viewer.sources.opening import open_source
from splatworks.viewer.stage import around


def least_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def main() -> None:
    torch.manual_seed(0)
    splats = Splats.from_rows(torch.randn(1_000_000, 59), np.zeros(3)).mapped(torch.Tensor.contiguous)
    cloud = SplatCloud(splats)
    stage = around(cloud.points())
    print(f"A million splats of degree 3: {least_seconds(lambda: SplatCloud(splats).words(stage, stage.eye)):.3f} s")
    print(f"Their colours again: {least_seconds(lambda: cloud.words(stage, stage.eye)):.3f} s")
    for path in sys.argv[1:]:
        source = open_source(path)

        def play(source=source) -> None:
            for exhibit in map(source.at, source.numbers):
                exhibit.subjects["Scene"][0].words(exhibit.stage, exhibit.stage.eye)

        count = len(source.at(source.numbers[0]).subjects["Scene"][0])
        print(f"A frame of {path}, {count:,} splats: {least_seconds(play) / len(source.numbers):.4f} s")


if __name__ == "__main__":
    main()
