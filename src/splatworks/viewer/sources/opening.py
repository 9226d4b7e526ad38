"""From a path to a source."""

from pathlib import Path

from splatworks.errors import SplatworksError, file_errors
from splatworks.formats.mesh_ply import read_mesh_ply
from splatworks.formats.ply import has_faces
from splatworks.formats.splat_files import holds_splats, read_splats
from splatworks.formats.video import WRITTEN_SUFFIXES
from splatworks.kernels.devices import CPU
from splatworks.rendering.sags.scene import SagsScene
from splatworks.runs.folder import RunFolder
from splatworks.runs.scenes import open_scene
from splatworks.runs.sources import scene_file, stream_file
from splatworks.viewer.clouds import Cloud, SagsCloud, SplatCloud
from splatworks.viewer.exhibit import Exhibit, Source, Subject
from splatworks.viewer.sources.cameras import Cameras, read_cameras
from splatworks.viewer.sources.streams import Playback
from splatworks.viewer.stage import USUAL_UP, among, around, up_of
from splatworks.viewer.surfaces import GLTF_UP, read_surface, surface_of


@file_errors()
def open_source(path: str | Path, cameras: str | Path | None = None) -> Source:
    """`cameras` is a posed data set, in place of the cameras of the file's own run."""
    path = Path(path)
    if not path.exists():
        raise SplatworksError(f"{path} does not exist. Give a scene, mesh or stream file, or a run folder.")
    title, run = path.resolve().name, RunFolder(path if path.is_dir() else path.parent)
    if path.is_file() and path.suffix.lower() in WRITTEN_SUFFIXES:
        if not (run := RunFolder(path.with_suffix(".run"))).report.is_file():
            raise SplatworksError(
                f"{path} is a video with no folder {run.path.name} beside it. "
                "Give a result of `splatworks stabilize`, or first make a scene of it with `splatworks reconstruct`."
            )
        if not _is_named(path, made := run.read_report().get("video")):
            raise SplatworksError(
                f"{run.path} is the run of {made if isinstance(made, str) else 'another job'}, not of {path.name}. "
                "Give the folder itself, or a result of `splatworks stabilize`."
            )
        path = run.path
    if path.is_dir() and run.report.is_file() and run.read_report()["job"] == "stabilize":
        from splatworks.viewer.sources.steady import Steady  # with the stabiliser and the video libraries

        return Steady(title, path)

    own = run.path, run.scene, run.compact_scene, run.video, run.mesh, run.background
    poses = Path(cameras) if cameras is not None else run.cameras if path in own and run.cameras.is_dir() else None
    posed = read_cameras(poses) if poses else {}
    if stream := stream_file(path):
        return Playback(title, stream, posed)
    if path.is_dir() and not scene_file(path).is_file():
        raise SplatworksError(
            f"{path} holds no scene yet. Give the folder of a finished run, or add --view to a job to watch it train."
        )
    if path.is_dir() and run.is_scan:
        return Source(title, _scan(run, posed))
    return Source(title, _file(scene_file(path), posed))


def _is_named(video: Path, name: object) -> bool:
    """Some file systems ignore case, so the files are compared."""
    return isinstance(name, str) and (named := video.parent / Path(name).name).is_file() and named.samefile(video)


def _cloud(path: Path) -> Cloud:
    if path.suffix.lower() != ".sags":
        return SplatCloud(read_splats(path))
    scene = open_scene(path, CPU)
    assert isinstance(scene, SagsScene)
    return SagsCloud(scene)


def _file(path: Path, cameras: Cameras) -> Exhibit:
    lenses, suffix = list(cameras.values()), path.suffix.lower()
    if suffix not in (".ply", ".glb") or holds_splats(path):
        if not len(cloud := _cloud(path)):
            raise SplatworksError(f"{path} holds no splats. Export or copy it again.")
        stage = among(lenses, cloud.points()) if lenses else around(cloud.points())
        return Exhibit(stage, {"Scene": (cloud,)}, cameras)
    if suffix == ".glb":
        surface = read_surface(path)
        return Exhibit(around(surface.vertices, GLTF_UP), {"Mesh": surface}, cameras)
    if not has_faces(path):
        raise SplatworksError(f"{path} is a plain point cloud, with no splats or triangles. Give a scene or a mesh.")
    mesh = read_mesh_ply(path)
    stage = around(mesh.vertices, up_of(lenses), lenses[0]) if lenses else around(mesh.vertices, USUAL_UP)
    subjects: dict[str, Subject] = {} if mesh.rgb is None else {"Mesh": surface_of(mesh)}
    return Exhibit(stage, subjects | {"Bare mesh": surface_of(mesh, colored=False)}, cameras)


def _scan(run: RunFolder, cameras: Cameras) -> Exhibit:
    """Seen from the side of the first photo, where the background is behind the object."""
    textured, cloud = read_surface(run.textured_mesh, of_scan=True), _cloud(run.scene)
    subjects: dict[str, Subject] = {"Mesh": textured}
    if run.mesh.is_file():
        subjects["Bare mesh"] = surface_of(read_mesh_ply(run.mesh), colored=False)
    subjects["Object"] = (cloud,)
    if run.background.is_file():
        room = _cloud(run.background)
        subjects |= {"Background": (room,), "Object and background": (cloud, room)}
    stage = around(textured.vertices, textured.world_from_glb.apply(GLTF_UP), next(iter(cameras.values()), None))
    return Exhibit(stage, subjects, cameras)
