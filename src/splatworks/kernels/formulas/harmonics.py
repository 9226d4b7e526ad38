"""Real spherical harmonics to degree 3, in the order and with the signs of the standard 3DGS PLY."""

import math

from splatworks.kernels.formulas.primitives import Values, Vec3

# Each is the normalising factor of the polynomials that it multiplies below.
K0 = math.sqrt(1 / (4 * math.pi))
K1 = math.sqrt(3 / (4 * math.pi))
K20, K21, K22 = (math.sqrt(n / (16 * math.pi)) for n in (5, 60, 15))
K30, K31, K32, K33 = (math.sqrt(n / (32 * math.pi)) for n in (14, 21, 210, 35))


def sh_basis(direction: Vec3) -> Values:
    """The 16 basis functions at a unit direction."""
    x, y, z = direction
    zz = z * z
    cos2, sin2 = x * x - y * y, 2.0 * x * y
    ring = K31 * (1.0 - 5.0 * zz)
    return (
        0.0 * x + K0,
        -K1 * y,
        K1 * z,
        -K1 * x,
        K22 * sin2,
        -K21 * y * z,
        K20 * (3.0 * zz - 1.0),
        -K21 * x * z,
        K22 * cos2,
        -K33 * (x * sin2 + y * cos2),
        K32 * z * sin2,
        ring * y,
        K30 * z * (5.0 * zz - 3.0),
        ring * x,
        K32 * z * cos2,
        -K33 * (x * cos2 - y * sin2),
    )


def sh_basis_backward(direction: Vec3, d: Values) -> Vec3:
    """The gradient of the direction, from the gradients `d` of the 16 basis functions."""
    x, y, z = direction
    zz = z * z
    cos2, sin2 = x * x - y * y, 2.0 * x * y
    ring = K31 * (1.0 - 5.0 * zz)
    d_sin2 = K22 * d[4] + K32 * z * d[10] - K33 * (x * d[9] - y * d[15])
    d_cos2 = K22 * d[8] + K32 * z * d[14] - K33 * (y * d[9] + x * d[15])
    d_x = ring * d[13] - K1 * d[3] - K21 * z * d[7] - K33 * (sin2 * d[9] + cos2 * d[15])
    d_y = ring * d[11] - K1 * d[1] - K21 * z * d[5] - K33 * (cos2 * d[9] - sin2 * d[15])
    d_z = (
        K1 * d[2]
        - K21 * (y * d[5] + x * d[7])
        + z * (6.0 * K20 * d[6] - 10.0 * K31 * (y * d[11] + x * d[13]))
        + K32 * (sin2 * d[10] + cos2 * d[14])
        + K30 * (15.0 * zz - 3.0) * d[12]
    )
    return d_x + 2.0 * (y * d_sin2 + x * d_cos2), d_y + 2.0 * (x * d_sin2 - y * d_cos2), d_z
