"""Surfels and the losses on their shape in float64 textbook form, for autograd. No code is shared with the kernels."""

import reference
import torch
from torch.nn import functional


def pixel_rays(camera):
    """(H, W, 3) with a z of one."""
    y, x = torch.meshgrid(*(torch.arange(n).double() + 0.5 for n in (camera.height, camera.width)), indexing="ij")
    return torch.stack([(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, torch.ones_like(x)], -1)


def in_camera(splats, pose, object_logits, cam_from_room):
    """Centres (N, 3), scaled tangents (N, 3, 2), unit normals that face the camera, colours and shares."""
    means, wxyz, log_scales, _, sh = (t.double() for t in splats.tensors)
    loose = 0.5 + (object_logits.double().sigmoid() - 0.5) / 0.6
    share = loose + (loose.clamp(0, 1) - loose).detach()
    moved, still = (means @ p[:3, :3].T + p[:3, 3] for p in (pose, cam_from_room))
    centers = still + share[:, None] * (moved - still)
    rotation = torch.where(share[:, None, None] > 0.5, pose[:3, :3], cam_from_room[:3, :3])
    axes = rotation @ reference.rotation_matrices(wxyz)
    normals = functional.normalize(axes[..., 2], dim=1) * -(axes[..., 2] * centers).sum(1, keepdim=True).sign()
    line = means + (rotation.mT @ (centers[..., None] - rotation @ means[..., None]))[..., 0]
    basis = reference.harmonics(functional.normalize(line, dim=1), splats.sh_degree)
    color = (0.5 + (basis[..., None] * sh).sum(1)).clamp(min=0)
    return centers, axes[..., :2] * log_scales[:, None, :2].exp(), normals, color, share


def exact_hits(centers, tangents, camera):
    """Squared distances in standard deviations, and depths, (N, P), by solving centre + tangents s = depth ray."""
    rays = pixel_rays(camera).flatten(0, 1)
    system = torch.cat(
        torch.broadcast_tensors(tangents[:, None, :, :1], tangents[:, None, :, 1:], -rays[..., None]), -1
    )
    solution = torch.linalg.solve(system, -centers[:, None, :, None].expand(-1, len(rays), -1, -1))[..., 0]
    return solution[..., :2].square().sum(-1), solution[..., 2]


def filtered_hits(centers, tangents, camera, spread):
    """The same for a widened footprint, whose inverse depth is the regression on the pixel's position.

    The third result is the factor on opacity by which blur keeps the total weight.
    """
    focal, slope = centers.new_tensor([camera.fx, camera.fy]), centers[:, :2] / centers[:, 2:]
    root = (tangents[:, :2] - slope[..., None] * tangents[:, 2:]) * (focal / centers[:, 2:])[..., None]
    delta = (pixel_rays(camera).flatten(0, 1)[:, :2] - slope[:, None]) * focal
    dilated, blurred = (root @ root.mT + variance * torch.eye(2) for variance in (spread[0], sum(spread)))
    pulled = delta @ blurred.inverse()
    nearness = (1 - (pulled @ root @ tangents[:, 2, :, None])[..., 0] / centers[:, 2:]).clamp(min=1e-4)
    return (
        (pulled * delta).sum(-1) / nearness.square(),
        centers[:, 2:] / nearness,
        (dilated.det() / blurred.det()).sqrt()[:, None],
    )


def render(splats, camera, pose, object_logits, cam_from_room, extra, spread):
    """Pictures (H, W, ...) by name, with the "clear" pixels. `spread` is (dilation, blur) in square pixels."""
    centers, tangents, normals, color, share = in_camera(splats, pose.double(), object_logits, cam_from_room)
    order = centers[:, 2].argsort(stable=True)
    order = order[centers[order, 2] > 0.01]
    hits = (centers[order], tangents[order], camera)
    squares, depths, dimming = filtered_hits(*hits, spread) if any(spread) else (*exact_hits(*hits), 1)
    raw = dimming * splats.opacity_logits.double().sigmoid()[order, None] * torch.exp(-0.5 * squares) * (depths > 0)
    weight, ahead, clear = reference.weights(raw)
    counted = weight * share[order, None]
    ranks = torch.arange(len(order) + 1)[:, None] * functional.pad((weight > 0) & (ahead > 0.5), (0, 0, 1, 0))
    pictures = {
        "color": weight.T @ color[order],
        "extra": weight.T @ extra.double()[order],
        "alpha": weight.sum(0),
        "share": counted.sum(0),
        "depth_sum": (counted * depths).sum(0),
        "normal": counted.T @ normals[order],
        "distortion": 0.5 * (counted[:, None] * counted * (depths[:, None] - depths).square()).sum((0, 1)),
        "median": functional.pad(depths, (0, 0, 1, 0)).gather(0, ranks.amax(0, keepdim=True))[0].detach(),
        "clear": clear & ((ahead - 0.5).abs() > 1e-3).all(0),
    }
    return {name: picture.unflatten(0, (camera.height, camera.width)) for name, picture in pictures.items()}


def shape_loss(depth_sum, square_sum, normal_sum, share, camera, origin, weights):
    """Summed over the pixels. The sums are (H, W) or (H, W, 3), with depth counted from `origin`."""
    solid, safe = share > 0.5, share.clamp(min=0.5)
    offset = depth_sum / safe
    depth = functional.pad(offset + origin, (1, 1, 1, 1))
    around = functional.pad(solid, (1, 1, 1, 1))
    inner = solid & around[1:-1, 2:] & around[1:-1, :-2] & around[2:, 1:-1] & around[:-2, 1:-1]
    rays, middle = pixel_rays(camera), depth[1:-1, 1:-1, None]
    across = (depth[1:-1, 2:] - depth[1:-1, :-2])[..., None] / 2 * rays + middle * torch.tensor([1 / camera.fx, 0, 0])
    down = (depth[2:, 1:-1] - depth[:-2, 1:-1])[..., None] / 2 * rays + middle * torch.tensor([0, 1 / camera.fy, 0])
    agreement = (functional.normalize(torch.linalg.cross(down, across), dim=-1) * normal_sum).sum(-1) / safe
    distortion = (1 + (square_sum / safe - offset.square()) / weights[3] ** 2)[solid].log()
    entropy = -share * share.log2() - (1 - share) * (1 - share).log2()
    return weights[0] * (1 - agreement)[inner].sum() + weights[1] * distortion.sum() + weights[2] * entropy.sum()
