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
from splatworks.capture.poses.pairs import MIN_INLIERS

_MIN_POINTS = 15  # that a photo must see for its pose to be trusted
_MANY_PHOTOS = 20  # through one lens, which can then be given more parameters
_FIRST_STEPS, _LAST_STEPS = 4, 10  # of an adjustment; later ones move poses far less than their noise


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
    # Symmetric subjects give many weak false links, which must not outvote the strong true ones.
    options.mapper.rotation_averaging.reweighting = pycolmap.RotationAveragingReweighting.INLIER_MATCH_COUNT
    options.mapper.track_required_tracks_per_view = 200  # enough to place cameras; the last adjustment uses all
    options.mapper.bundle_adjustment.ceres.solver_options.num_threads = 1
    options.mapper.skip_retriangulation = True  # it would adjust all points up to six times over
    models = pycolmap.global_mapping(calibrated, scratch, scratch, options).values()
    return [_with_all_points(_largest(models), Path(calibrated), seed)]


def _with_all_points(model: Reconstruction, database: Path, seed: int) -> Reconstruction:
    """The model, whose poses rest on a few long tracks, with every match triangulated."""
    if model.num_reg_images() < 3:
        return model
    with pycolmap.Database.open(database) as opened:
        cache = pycolmap.DatabaseCache.create(opened, pycolmap.DatabaseCacheOptions(min_num_matches=MIN_INLIERS))
    model.delete_all_points2D_and_points3D()
    mapper, filters = pycolmap.IncrementalMapper(cache), pycolmap.IncrementalMapperOptions(num_threads=1)
    options = pycolmap.GlobalMapperOptions(random_seed=seed).get_retriangulation()
    mapper.begin_reconstruction(model)
    for i in sorted(model.reg_image_ids()):
        mapper.triangulate_image(options, i)
    for is_last in False, True:
        mapper.complete_and_merge_tracks(options)
        mapper.retriangulate(options)
        mapper.filter_points(filters)
        if not is_last:
            _adjust(model, set(model.cameras), _FIRST_STEPS)
    mapper.end_reconstruction(discard=False)
    return model


def _incremental(database: Path, scratch: Path, seed: int, start: Path | None = None) -> Iterable[Reconstruction]:
    options = pycolmap.IncrementalPipelineOptions(num_threads=1, random_seed=seed, extract_colors=False)
    options.mergedict({"min_model_size": 3, "max_num_models": 5, "multiple_models": start is None})
    options.mergedict({"ba_global_frames_ratio": 1.4, "ba_global_points_ratio": 1.4, "ba_global_max_refinements": 2})
    options.mergedict({"ba_global_function_tolerance": 1e-6, "ba_local_function_tolerance": 1e-4})
    options.mergedict({"init_num_trials": 30, "structure_less_registration_fallback": False})
    pycolmap.set_random_seed(seed)
    return pycolmap.incremental_mapping(database, scratch, scratch, options, start or "").values()


def _with_finer_lenses(model: Reconstruction) -> Reconstruction:
    """Adjust once more, freeing the principal point and a second radial term where that clearly fits better."""
    photos_of: dict[int, list[pycolmap.Image]] = {}
    for i in sorted(model.reg_image_ids()):
        photos_of.setdefault(model.image(i).camera_id, []).append(model.image(i))
    known = {k for k, photos in photos_of.items() if len(photos) >= _MANY_PHOTOS and _fill_the_frame(photos)}
    if not photos_of:
        return model
    plain_error = _adjust(model, set(photos_of), _LAST_STEPS)
    if not known:
        return model
    finer = Reconstruction(model)
    for k in known:
        camera = finer.camera(k)
        camera.model, camera.params = pycolmap.CameraModelId.RADIAL, [*camera.params, 0.0]
    finer_error = _adjust(finer, known, _LAST_STEPS, free_center=True)
    # Some motions leave the principal point undetermined, and then it wanders off for a negligible gain.
    drift = max(np.abs(finer.camera(k).params[1:3] / model.camera(k).params[1:3] - 1).max() for k in known)
    return finer if finer_error < 0.99 * plain_error and drift < 0.08 else model


def _fill_the_frame(photos: list[pycolmap.Image]) -> bool:
    """Whether points were sighted near the corners. If not, a finer lens would be wild guesswork there."""
    xy = np.array([point.xy for photo in photos[:: len(photos) // 20] for point in photo.get_observation_points2D()])
    center = photos[0].camera.params[1:3]
    return bool(np.percentile(np.linalg.norm(xy - center, axis=1), 99) > 0.75 * np.linalg.norm(center))


def _adjust(model: Reconstruction, lenses: set[int], steps: int, *, free_center: bool = False) -> float:
    """Refine all poses and points and the given lenses, and return the mean error in pixels."""
    config = pycolmap.BundleAdjustmentConfig()
    config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    for i in sorted(model.reg_image_ids()):
        config.add_image(i)
    for k in set(model.cameras) - lenses:
        config.set_constant_cam_intrinsics(k)
    options = pycolmap.BundleAdjustmentOptions(refine_principal_point=free_center, print_summary=False)
    # Mismatches on repeated patterns miss by only a pixel or two, which the mappers' own losses still heed.
    options.ceres.mergedict({"loss_function_type": pycolmap.LossFunctionType.CAUCHY, "loss_function_scale": 0.5})
    options.ceres.solver_options.mergedict({"num_threads": 1, "max_num_iterations": steps, "function_tolerance": 1e-5})
    pycolmap.create_default_bundle_adjuster(options, config, model).solve()
    model.update_point_3d_errors()
    return model.compute_mean_reprojection_error()
