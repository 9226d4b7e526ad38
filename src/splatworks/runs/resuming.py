"""What a run saves as it starts, so that it is continued only with the same input and options."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from splatworks.progress import log
from splatworks.runs.folder import RunFolder
from splatworks.runs.settings import check_same
from splatworks.training import checkpoint


def is_finished(run: RunFolder, settings: dict[str, Any], resume: bool) -> bool:
    """Whether a run that is resumed has nothing left to do. One that finished with other settings is refused."""
    if not resume or run.start.exists() or not run.report.exists():
        return False
    check_same(run, run.read_report()["settings"], settings)
    log.info("%s is finished already.", run.path)
    return True


def saved_start(run: RunFolder, settings: dict[str, Any], resume: bool) -> dict[str, np.ndarray] | None:
    """The arrays that a resumed run started with, or None to start anew. Other settings are refused."""
    if not (resume and run.start.exists()):
        return None
    saved = checkpoint.load(run.start)
    check_same(run, json.loads(str(saved["settings"])), settings)
    return saved


def save_start(
    run: RunFolder, settings: dict[str, Any], arrays: Mapping[str, np.ndarray], *, anew: bool = True
) -> None:
    """Starting `anew` drops the checkpoints of any earlier start."""
    if anew:
        run.drop_checkpoints()
    checkpoint.save(run.start, {**arrays, "settings": np.array(json.dumps(settings))})
