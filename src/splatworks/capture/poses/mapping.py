"""From verified matches to one model. Imports pycolmap, so it is for the child process only.

Solvers run on one thread: with more, sums come in another order each time and the same seed gives other poses.
"""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pycolmap
from pycolmap import Reconstruction

from splatworks import progress

_MIN_POINTS = 15  # that a photo must see for its pose to be trusted
_MANY_PHOTOS = 20  # through one lens, which can then be given more parameters


def build_model(database: Path, work: Path, linked: int, seed: int) -> Reconstruction:
    """The model with the most photos, perhaps none. `linked` photos could be placed at best."""
    with progress.task("Placing cameras", 4) as update:
        model = _stage(work / "global", lambda scratch: _global(database, scratch, seed))
        update(3)
        if 3 <= model.num_reg_images() < linked:
            extended = _stage(work / "extended", lambda scratch: _incremental(database, scratch, seed, work / "global"))
            model = _largest([model, extended])
        if model.num_reg_images() < 0.8 * linked:
            progress.log.info("Placed %d photos at once; trying them one at a time.", model.num_reg_images())
            model = _largest(
                [model, _stage(work / "incremental", lambda scratch: _incremental(database, scratch, seed))]
            )
        return _with_finer_lenses(model)


def _stage(folder: Path, solve: Callable[[Path], Iterable[Reconstruction]]) -> Reconstruction:
    """The best model that `solve` finds, given a scratch folder. It is kept in `folder` for a later run."""
    if not folder.exists():
        scratch = folder.with_suffix(".partial")
        shutil.rmtree(scratch, ignore_errors=True)
        (scratch / "best").mkdir(parents=True)
        _largest(_without_loose_photos(model) for model in solve(scratch)).write(scratch / "best")
        (scratch / "best").rename(folder)
        shutil.rmtree(scratch)
    return Reconstruction(folder)


def _largest(models: Iterable[Reconstruction]) -> Reconstruction:
    return max(models, key=lambda model: model.num_reg_images(), default=Reconstruction())


def _without_loose_photos(model: Reconstruction) -> Reconstruction:
    """The global mapper keeps a photo even after its filters have taken away all the evidence for its pose."""
    while loose := [i for i in model.reg_image_ids() if model.image(i).num_points3D < _MIN_POINTS]:
        model.deregister_frame(model.image(loose[0]).frame_id)
    return model


def _global(database: Path, scratch: Path, seed: int) -> Iterable[Reconstruction]:
    calibrated = shutil.copy(database, scratch)  # calibration rewrites the pairs
    pycolmap.set_random_seed(seed)
    pycolmap.calibrate_view_graph(calibrated, pycolmap.ViewGraphCalibrationOptions(random_seed=seed))
    options = pycolmap.GlobalPipelineOptions(num_threads=1, random_seed=seed)
    options.mapper.track_required_tracks_per_view = 200  # enough to place cameras; the last adjustment uses all
    options.mapper.bundle_adjustment.ceres.solver_options.num_threads = 1
    return pycolmap.global_mapping(calibrated, scratch, scratch, options).values()


def _incremental(database: Path, scratch: Path, seed: int, start: Path | None = None) -> Iterable[Reconstruction]:
    options = pycolmap.IncrementalPipelineOptions(num_threads=1, random_seed=seed, extract_colors=False)
    options.mergedict({"min_model_size": 3, "max_num_models": 5, "multiple_models": start is None})
    options.mergedict({"ba_global_frames_ratio": 1.4, "ba_global_points_ratio": 1.4, "ba_global_max_refinements": 2})
    options.mergedict({"ba_global_function_tolerance": 1e-6, "ba_local_function_tolerance": 1e-4})
    options.mergedict({"init_num_trials": 30, "structure_less_registration_fallback": False})
    pycolmap.set_random_seed(seed)
    return pycolmap.incremental_mapping(database, scratch, scratch, options, start or "").values()


def _with_finer_lenses(model: Reconstruction) -> Reconstruction:
    """Free the principal point and a second radial term of much-used lenses, if that clearly fits better."""
    lens_of = [model.image(i).camera_id for i in model.reg_image_ids()]
    busy = {k for k in set(lens_of) if lens_of.count(k) >= _MANY_PHOTOS}
    if not busy:
        return model
    finer = Reconstruction(model)
    config = pycolmap.BundleAdjustmentConfig()
    config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    for i in finer.reg_image_ids():
        config.add_image(i)
    for k in set(lens_of) - busy:
        config.set_constant_cam_intrinsics(k)
    for k in busy:
        camera = finer.camera(k)
        camera.model, camera.params = pycolmap.CameraModelId.RADIAL, [*camera.params, 0.0]
    options = pycolmap.BundleAdjustmentOptions(refine_principal_point=True, print_summary=False)
    options.ceres.loss_function_type = pycolmap.LossFunctionType.HUBER
    options.ceres.solver_options.mergedict({"num_threads": 1, "max_num_iterations": 25, "function_tolerance": 1e-5})
    pycolmap.create_default_bundle_adjuster(options, config, finer).solve()

    for candidate in model, finer:
        candidate.update_point_3d_errors()
    # Some motions leave the principal point undetermined, and then it wanders off for a negligible gain.
    drift = max(np.abs(finer.camera(k).params[1:3] / model.camera(k).params[1:3] - 1).max() for k in busy)
    better = finer.compute_mean_reprojection_error() < 0.99 * model.compute_mean_reprojection_error()
    return finer if better and drift < 0.08 else model
