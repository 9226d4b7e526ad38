"""How SAGS anchors and their decoders lie in memory for the kernels.

A *point* is what decodes to one splat. It is the mean of two anchors, which are the same one unless it is a midpoint.
"""

import itertools

# An anchor's own values, as a row: its position, the logarithms of the bounds on its splat's scales, its features.
POSITION, LOG_BOUNDS, FEATURES, OWN = 0, 3, 6, 16

# A row of inputs is that row after the graph encoder, and then the hash grid's encoding of the position.
ENCODING = 16
INPUTS = OWN + ENCODING

# The first layers read a row of inputs from FEATURES on, and after it the view: the unit direction from the camera,
# the distance squeezed into (-1, 1), a one for the bias, and the point's gap.
VIEW = 6
FAN_IN = INPUTS - FEATURES + VIEW

# The decoders of opacity, colour and shape have two hidden layers each, of these widths, and lie side by side.
HEADS = 16, 32, 16
HEAD_STARTS = 0, HEADS[0], HEADS[0] + HEADS[1]
HIDDEN = sum(HEADS)

# A row of outputs. In a table of splats, the scales come after the rotation.
DISPLACEMENT, SCALES, ROTATION, OPACITY, COLOR, USED_OUTPUTS, OUTPUTS = 0, 3, 6, 10, 11, 14, 16

# All weights as one vector of matrices (inputs, outputs): the first layers; a linear path straight to the outputs,
# which is all that the displacement has; each head's second layer; and the last layers.
MATRICES = (FAN_IN, HIDDEN), (FAN_IN, OUTPUTS), *((width, width) for width in HEADS), (HIDDEN, OUTPUTS)
FIRST, STRAIGHT, SECOND_0, SECOND_1, SECOND_2, LAST, WEIGHTS = 0, *itertools.accumulate(a * b for a, b in MATRICES)

# For playback, a row holds a point's position and bounds, and then what the first two matrices make of its inputs.
CACHED_HIDDEN, CACHED_STRAIGHT, CACHED = 16, 16 + HIDDEN, 16 + HIDDEN + OUTPUTS

# A table (see `layout`) of points: a sphere that holds the splat; the bound on its displacement along each axis; and
# the gap between its two anchors against the splat's size, squeezed into [0, 1).
CENTER, RADIUS, REACH, GAP, SPHERE_FIELDS = 0, 3, 4, 5, 6

# What a view says of a point, as a row after the gradient of its inputs, and summed over views for an anchor: its
# blend weight, the loss's pull on its place, a one, its opacity, its distance and the direction from the camera.
# Only an anchor has the last two: Adam's variance weight, and how much its bits count in a view that sees it.
WEIGHT_TALLY, PULL_TALLY, SEEN_TALLY, OPACITY_TALLY, DISTANCE_TALLY, DIRECTION_TALLY = range(6)
ADAM_TALLY, RARITY_TALLY, TALLY = 8, 9, 16

# The state of anchors in training is (PLANES, anchors, OWN): values; Adam's moments; what the graph encoder adds; what
# the entropy model expects; and the quantiser's step, which is zero once a value has been rounded for good.
VALUE_PLANE, MOMENTUM_PLANE, VARIANCE_PLANE, GRAPH_PLANE, PRIOR_PLANE, STEP_PLANE, PLANES = range(7)

# A step's settings are rows of OWN values: learning rates, the squared widths of the entropy model in quantiser
# steps, the price of a nat, and from there on uniform noise, of which each anchor takes a row.
RATE_ROW, WIDTH_ROW, PRICE_ROW, NOISE_ROW, NOISE_ROWS = 0, 1, 2, 3, 251
