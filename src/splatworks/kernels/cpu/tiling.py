"""The sizes that the CPU kernels and their callers agree on."""

TILE = 32  # pixels along a tile's side; its state then stays in the L1 cache
BLOCK = 4  # pixels along a block's side; a tile's 64 blocks fit one bit mask

# A table of int32 boxes: the tiles that a splat touches, with exclusive ends, and its depth's bits.
LEFT, TOP, RIGHT, BOTTOM, DEPTH_BITS, BOX_FIELDS = range(6)

LOSS_WIDTH, LOSS_HEIGHT = 96, 64  # pixels in one work item of the loss
SHAPE_ROWS = 16  # in one work item of the loss on shape; it divides TILE
