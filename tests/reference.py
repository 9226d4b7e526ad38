"""A slow float64 renderer and loss in textbook form, for autograd. They share no code with the kernels."""

import math

import torch
from torch.nn import functional


def rotation_matrices(wxyz):
    w, x, y, z = functional.normalize(wxyz, dim=-1).unbind(-1)
    zero = torch.zeros_like(w)
    skew = torch.stack([zero, -z, y, z, zero, -x, -y, x, zero], -1).unflatten(-1, (3, 3))
    return torch.eye(3, dtype=wxyz.dtype) + 2 * w[..., None, None] * skew + 2 * skew @ skew


def harmonics(direction, degree):
    """Real harmonics with the Condon-Shortley sign, from the recurrence of the associated Legendre functions."""
    x, y, z = direction.unbind(-1)
    around = [torch.complex(torch.ones_like(x), torch.zeros_like(x))]
    for _ in range(degree):
        around.append(around[-1] * torch.complex(x, y))

    def legendre(n, m):  # without its factor sin^m, which is in `around`
        if n < m:
            return torch.zeros_like(z)
        if n == m:
            return torch.full_like(z, (-1) ** m * math.prod(range(1, 2 * m, 2)))
        return ((2 * n - 1) * z * legendre(n - 1, m) - (n + m - 1) * legendre(n - 2, m)) / (n - m)

    basis = []
    for n in range(degree + 1):
        for m in range(-n, n + 1):
            k = abs(m)
            norm = math.sqrt(
                (2 if m else 1) * (2 * n + 1) / (4 * math.pi) * math.factorial(n - k) / math.factorial(n + k)
            )
            basis.append(norm * legendre(n, k) * (around[k].imag if m < 0 else around[k].real))
    return torch.stack(basis, -1)


def project(splats, camera, pose, antialiased):
    """Centres (N, 2), covariances (N, 2, 2), opacities, depths and colours."""
    means, wxyz, log_scales, opacity_logits, sh = (t.double() for t in splats.tensors)
    rotation, translation = pose[:3, :3], pose[:3, 3]
    local = means @ rotation.T + translation
    focal, principal, size = (
        pose.new_tensor(v) for v in ((camera.fx, camera.fy), (camera.cx, camera.cy), (camera.width, camera.height))
    )
    slope, depth = local[:, :2] / local[:, 2:], local[:, 2]
    limited = slope.clamp((-0.15 * size - principal) / focal, (1.15 * size - principal) / focal)
    jacobian = torch.cat([torch.eye(2).expand(len(means), 2, 2), -limited[..., None]], -1)
    jacobian = jacobian * (focal / depth[:, None])[..., None]
    root = jacobian @ rotation @ (rotation_matrices(wxyz) * log_scales.exp()[:, None])
    sharp = root @ root.mT
    covariance = sharp + 0.3 * torch.eye(2, dtype=torch.float64)
    opacity = opacity_logits.sigmoid()
    if antialiased:
        opacity = opacity * (sharp.det().clamp(min=1e-30) / covariance.det()).sqrt()
    basis = harmonics(functional.normalize(means + rotation.T @ translation, dim=1), splats.sh_degree)
    color = (0.5 + (basis[..., None] * sh).sum(1)).clamp(min=0)
    return slope * focal + principal, covariance, opacity, depth, color


def composite(center, covariance, opacity, features, pixels):
    """Blend splats, already in order, at pixels (P, 2): features (P, C), alpha (P,), and which pixels are clear.

    A pixel is clear if no splat sits on a cut-off there, where float32 may fairly decide the other way.
    """
    delta = pixels[None] - center[:, None]
    weight, _, clear = weights(opacity[:, None] * torch.exp(-0.5 * ((delta @ covariance.inverse()) * delta).sum(-1)))
    return weight.T @ features, weight.sum(0), clear


def weights(raw):
    """From alphas (N, P) before their limits: the blend weights, the light that reaches each, and the clear pixels."""
    alpha = torch.where(raw > 1 / 255, raw.clamp(max=0.99), 0)
    ahead = torch.cat([torch.ones(1, raw.shape[1]), 1 - alpha]).cumprod(0)[:-1]
    weight = torch.where(ahead > 1e-4, alpha * ahead, 0)
    doubtful = ((raw * 255 - 1).abs() < 2e-3) | ((raw - 0.99).abs() < 1e-4) | ((ahead * 1e4 - 1).abs() < 2e-3)
    return weight, ahead, ~doubtful.any(0)


def render(splats, camera, pose=None, extra=None, antialiased=False, near=0.01, patch=16):
    """(H, W, C) of colour, summed depth and extras; alpha (H, W); and the clear pixels (H, W)."""
    pose = torch.tensor(camera.cam_from_world) if pose is None else pose.double()
    center, covariance, opacity, depth, color = project(splats, camera, pose, antialiased)
    features = torch.cat([color, depth[:, None], *([] if extra is None else [extra.double()])], 1)
    order = depth.argsort(stable=True)
    order = order[depth[order] > near]
    center, covariance, opacity, features = center[order], covariance[order], opacity[order], features[order]
    reach = 3.4 * covariance.diagonal(dim1=1, dim2=2).sqrt() + patch / 2  # alpha is under 1/255 past 3.33 deviations
    rows = []
    for ys in (torch.arange(camera.height).double() + 0.5).split(patch):
        row = []
        for xs in (torch.arange(camera.width).double() + 0.5).split(patch):
            pixels = torch.cartesian_prod(ys, xs).flip(1)
            i = ((center - pixels.mean(0)).abs() < reach).all(1)
            planes = composite(center[i], covariance[i], opacity[i], features[i], pixels)
            row.append([plane.unflatten(0, (len(ys), len(xs))) for plane in planes])
        rows.append([torch.cat(parts, 1) for parts in zip(*row, strict=True)])
    return tuple(torch.cat(parts) for parts in zip(*rows, strict=True))


def ssim_map(x, y):
    """Of (C, H, W) images, with the 11 x 11 window and zeros past the edge."""
    bell = torch.exp(-((torch.arange(11).double() - 5) ** 2) / (2 * 1.5**2))
    window = torch.outer(bell, bell) / bell.sum() ** 2

    def mean(image):
        return functional.conv2d(image[:, None], window[None, None], padding=5)[:, 0]

    mx, my = mean(x), mean(y)
    vx, vy, cov = mean(x * x) - mx**2, mean(y * y) - my**2, mean(x * y) - mx * my
    return (2 * mx * my + 1e-4) * (2 * cov + 9e-4) / ((mx**2 + my**2 + 1e-4) * (vx + vy + 9e-4))
