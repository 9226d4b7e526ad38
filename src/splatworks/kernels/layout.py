"""How splats lie in memory for the kernels.

A *table* is a float32 array (groups, fields, GROUP): field f of splat i is at [i // GROUP, f, i % GROUP]. One vector
load then reads one field of several splats, while all of a group's fields stay next to each other.
"""

GROUP = 16

# A table of parameters, or of their gradients. Channel c of SH coefficient k is field SH + 3 k + c.
FIRST_FIELDS = MEANS, WXYZ, LOG_SCALES, OPACITY_LOGIT, SH = 0, 3, 7, 10, 11
OBJECT_LOGIT = LOG_SCALES + 2  # a surfel has no third scale, and keeps its object probability there

# A table of what blending hands back for each splat: six moments (see formulas.gaussian), the summed blend weight,
# and the gradients of up to eight channels. A surfel has three, and then six sums for its shape (see formulas.surfel),
# the last of which is in SPARE.
MOMENTS, WEIGHT, SPARE, CHANNELS, SHAPE_SUMS, SCREEN_FIELDS = 0, 6, 7, 8, 11, 16
MAX_CHANNELS = SCREEN_FIELDS - CHANNELS

# A record is one projected splat as a row, one cache line long: its footprint, and from CHANNELS on its red, green,
# blue and depth. A surfel fills the rest.
OWN_SLOPES, OWN_DEPTH, OWN_NORMAL, OWN_SHARE, RECORD = 6, 11, 12, 15, 16

# The planes of a picture of surfels. After the median depth come blended sums: of depth less DEPTH_ORIGIN, of its
# square, of the normal and of one, all times the surfels' shares; then of colour. The last is the transmittance.
MEDIAN, DEPTH, DEPTH_SQUARED, NORMAL, SHARE, COLOR, SURFEL_PLANES = 0, 1, 2, 3, 6, 7, 11

# A table of optimiser state. Adam's moments cover the fields up to and including the base colour. The sums run over
# the steps in which a splat was seen, and density control lets them fade: how many steps, the blend weight, and
# how hard the loss pulled at the splat's place on the screen.
ADAM_FIELDS = SH + 3
MOMENTUM, VARIANCE = 0, ADAM_FIELDS
VARIANCE_WEIGHT, SEEN, WEIGHT_SUM, PULL_SUM, STATE_FIELDS = range(2 * ADAM_FIELDS, 2 * ADAM_FIELDS + 5)

# A camera and its drawing options, as one float32 vector. The pose is three rows of (rotation | translation).
POSE, FX, FY, CX, CY, WIDTH, HEIGHT, NEAR, DILATION, BLUR, CAMERA_FIELDS = 0, *range(12, 22)
# For surfels it goes on: the pose for those that stand still, and a depth among them, which keeps squares precise.
ROOM_POSE, DEPTH_ORIGIN, SURFEL_CAMERA_FIELDS = CAMERA_FIELDS, CAMERA_FIELDS + 12, CAMERA_FIELDS + 13

# The loss's sums. The last twelve are the gradient of the (3, 4) colour matrix.
ABSOLUTE_ERROR, SQUARED_ERROR, SIMILARITY, COUNTED, COLOR_GRADIENT, LOSS_FIELDS = 0, 1, 2, 3, 4, 16
