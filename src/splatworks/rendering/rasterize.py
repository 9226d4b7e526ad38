"""The differentiable rasteriser."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from splatworks.geometry.camera import Camera
from splatworks.geometry.splats import Splats
from splatworks.kernels import devices, layout
from splatworks.kernels.backend import Backend, Viewport
from splatworks.rendering.drawing import MIN_TRANSMITTANCE, SURE_LOGIT, SurfelView, spread_for, viewport_of

_OWN_CHANNELS = 4  # red, green, blue and depth


@dataclass(frozen=True, eq=False)
class Surface:
    """The shape that surfels draw. Like `Rendering.depth`, all but the median leave out those that stand still.

    Attributes:
        share: (H, W), how much of each pixel the object covers; the alpha if nothing stands still.
        normal: (H, W, 3), the blended normals in the camera's axes, facing it. Their length is at most `share`.
        median_depth: (H, W), that of the last surfel reached by over half of the light. It has no gradient.
        distortion: (H, W), the sum over pairs of surfels of both weights times their squared difference in depth.
    """

    share: Tensor
    normal: Tensor
    median_depth: Tensor
    distortion: Tensor


@dataclass(frozen=True, eq=False)
class Rendering:
    """What `rasterize` draws, as float32.

    Attributes:
        color: (H, W, 3) over the background. It is not clamped above.
        alpha: (H, W), how much of each pixel the splats cover.
        depth: (H, W), the weighted mean of the splats' depths along the camera's z axis; 0 where there are none.
        extra: (H, W, C) blended over zero, or None if there were no extra channels.
        surface: None unless the splats are surfels.
    """

    color: Tensor
    alpha: Tensor
    depth: Tensor
    extra: Tensor | None
    surface: Surface | None = None


def _widths(viewport: Viewport) -> tuple[int, int]:
    """The fewest and the most channels that there are kernels for."""
    return (3, 3) if viewport.surfels else (_OWN_CHANNELS, layout.MAX_CHANNELS)


def _passes(extra: Tensor, viewport: Viewport) -> list[Tensor]:
    fewest, most = _widths(viewport)
    parts = extra.split(most, dim=1) if extra.shape[1] else ()
    return [pad(part, (0, -part.shape[1] % fewest)).contiguous() for part in parts]


class _Rasterize(torch.autograd.Function):
    """Gives planes (C, H, W): colour, depth and transmittance, or those of surfels; and the extra channels."""

    @staticmethod
    def forward(
        ctx: Any,
        backend: Backend,
        viewport: Viewport,
        sh_bases: int,
        camera: Tensor,
        extra: Tensor,
        *parameters: Tensor,
    ) -> tuple[Tensor, Tensor]:
        (backend.prepare_surfels if viewport.surfels else backend.prepare)(training=False)
        projection = backend.project_columns(parameters, sh_bases, replace(viewport, vector=camera.detach()))
        features: list[Tensor | int] = [_widths(viewport)[0], *_passes(extra, viewport)]
        blends = [backend.blend(projection, part, MIN_TRANSMITTANCE, backend.buffers()) for part in features]
        ctx.backend, ctx.projection, ctx.blends = backend, projection, blends
        ctx.extra_shape = extra.shape
        ctx.save_for_backward(*parameters)  # so that torch refuses a change before the backward pass
        own, *others = (blended.image[:, : viewport.height, : viewport.width] for blended in blends)
        first = viewport.planes(0) - 1
        return own.clone(), torch.cat([own[:0], *(image[first:-1] for image in others)])[: extra.shape[1]]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_own: Tensor, d_extra_planes: Tensor) -> tuple[Tensor | None, ...]:
        backend, projection, (count, channels) = ctx.backend, ctx.projection, ctx.extra_shape
        screens, most, first = [], _widths(projection.viewport)[1], projection.viewport.planes(0) - 1
        d_others = (pad(part, (0, 0, 0, 0, first, 0)) for part in d_extra_planes.split(most))
        for blended, d_planes in zip(ctx.blends, (d_own, *d_others), strict=False):
            planes, height, width = (
                have - used for have, used in zip(blended.image.shape, d_planes.shape, strict=True)
            )
            d_image = pad(d_planes, (0, width, 0, height, 0, planes)) if planes or height or width else d_planes
            screens.append(backend.blend_backward(projection, blended, d_image.contiguous(), backend.buffers()))
        screen, d_extra = screens[0], [d_own.new_empty(count, 0)]
        for other in screens[1:]:
            d_extra.append(backend.unpack(other, count, layout.CHANNELS, most))
            other[:, layout.CHANNELS : layout.CHANNELS + most] = 0
            screen += other
        d_parameters = [
            screen.new_empty(parameter.shape) if needed else None
            for parameter, needed in zip(ctx.saved_tensors, ctx.needs_input_grad[5:], strict=True)
        ]
        d_pose = backend.columns_backward(projection, screen, d_parameters)
        d_camera = pad(d_pose.flatten(), (0, len(projection.viewport.vector) - d_pose.numel()))
        return None, None, None, d_camera, torch.cat(d_extra, dim=1)[:, :channels], *d_parameters


def rasterize(
    splats: Splats,
    camera: Camera,
    *,
    cam_from_world: Tensor | None = None,
    extra: Tensor | None = None,
    background: Tensor | Sequence[float] | None = None,
    sh_degree: int | None = None,
    antialiased: bool | None = None,
    near: float = 0.01,
    object_logits: Tensor | None = None,
    cam_from_room: np.ndarray | None = None,
) -> Rendering:
    """Draw splats from a camera. Gradients reach the splats, `cam_from_world`, `extra`, `background` and logits.

    Splats with a non-finite parameter or a zero quaternion are not drawn, and their gradients are zero.

    Args:
        splats: on the CPU or a CUDA GPU, which picks the back end. Of any floating type; the arithmetic is float32.
        camera: in world coordinates, which are the splats' means plus their origin.
        cam_from_world: (4, 4) or (3, 4), used in place of the camera's pose when that needs a gradient.
        extra: (N, C) further values to blend, for any C.
        background: (3,) or (H, W, 3); black by default.
        sh_degree: the highest degree of harmonics to use; all that the splats have by default.
        antialiased: lower the opacity of splats that the 0.3-pixel filter widens; `splats.antialiased` by default.
        near: splats whose centres are nearer than this, in world units, are not drawn.
        object_logits: (N,) for surfels, how likely each is part of an object that moves in a room. Above a
            probability of 0.8 it is seen from `camera`, below 0.2 from `cam_from_room`, and else from in between.
        cam_from_room: (4, 4), to go with them.
    """
    extra = splats.means.new_empty(len(splats), 0) if extra is None else extra
    sh_degree = splats.sh_degree if sh_degree is None else sh_degree
    if extra.ndim != 2 or len(extra) != len(splats):
        raise ValueError(f"extra must have shape ({len(splats)}, C); got {tuple(extra.shape)}")
    if not 0 <= sh_degree <= splats.sh_degree:
        raise ValueError(f"sh_degree must be from 0 to {splats.sh_degree} for these splats; got {sh_degree}")
    if not near > 0:
        raise ValueError(f"near must be positive; got {near}")
    if (object_logits is None) != (cam_from_room is None) or (object_logits is not None and not splats.surfels):
        raise ValueError("object_logits and cam_from_room go together, and are for surfels")
    if object_logits is not None and object_logits.shape != (len(splats),):
        raise ValueError(f"object_logits must have shape ({len(splats)},); got {tuple(object_logits.shape)}")
    if len(found := {tensor.device for tensor in (extra, *splats.tensors)}) > 1:
        raise ValueError(f"the splats and extra must be on one device; got {', '.join(sorted(map(str, found)))}")

    spread = spread_for(splats.antialiased if antialiased is None else antialiased, surfels=splats.surfels)
    backend = devices.backend_for(splats.means.device)
    room = camera if cam_from_room is None else replace(camera, cam_from_world=cam_from_room)
    surfels = SurfelView(0.0, room.recentred(splats.origin).cam_from_world) if splats.surfels else None
    viewport = viewport_of(backend, camera.recentred(splats.origin), near, spread, surfels)
    vector = viewport.vector
    if cam_from_world is not None:
        if cam_from_world.shape not in ((4, 4), (3, 4)):
            raise ValueError(f"cam_from_world must have shape (4, 4) or (3, 4); got {tuple(cam_from_world.shape)}")
        rotation, translation = cam_from_world[:3].to(vector.device, torch.float64).split(3, dim=1)
        pose = torch.cat(
            [rotation, translation + rotation @ backend.upload(np.asarray(splats.origin, np.float64))[:, None]], dim=1
        )
        vector = torch.cat([pose.flatten().float(), vector[pose.numel() :]])

    if splats.surfels:
        logits = torch.full_like(splats.opacity_logits, SURE_LOGIT) if object_logits is None else object_logits
        splats = replace(splats, log_scales=torch.cat([splats.log_scales[:, :2], logits[:, None]], dim=1))
        vector = torch.cat([vector[: layout.DEPTH_ORIGIN], _typical_depth(splats.means, logits, vector)])

    tensors = (tensor.float() for tensor in (extra, *splats.tensors))
    own, extra_planes = _Rasterize.apply(backend, viewport, (sh_degree + 1) ** 2, vector, *tensors)
    first = viewport.planes(0) - 1
    color, transmittance = own[first : first + 3].permute(1, 2, 0), own[-1]
    if background is not None:
        color = color + transmittance[:, :, None] * backend.upload(torch.as_tensor(background, dtype=torch.float32))
    alpha, extras = 1 - transmittance, extra_planes.permute(1, 2, 0) if extra.shape[1] else None
    if not splats.surfels:
        return Rendering(color, alpha, own[3] / alpha.clamp(min=1e-6), extras)
    share, offset, normal = own[layout.SHARE], own[layout.DEPTH], own[layout.NORMAL : layout.SHARE].permute(1, 2, 0)
    depth = (offset + share * vector[layout.DEPTH_ORIGIN].detach()) / share.clamp(min=1e-6)
    distortion = share * own[layout.DEPTH_SQUARED] - offset.square()
    return Rendering(color, alpha, depth, extras, Surface(share, normal, own[layout.MEDIAN].detach(), distortion))


@torch.no_grad()
def _typical_depth(means: Tensor, object_logits: Tensor, vector: Tensor) -> Tensor:
    """(1,), among the object's surfels in front of the camera."""
    stride = max(1, len(means) // 1000)
    depths = means[::stride].float() @ vector[8:11] + vector[11]
    depths = depths.where((depths > 0) & (object_logits[::stride] > 0), torch.nan)
    return pad(depths, (0, 1), value=torch.nan).nanmedian().nan_to_num(0, 0)[None]
