"""The training step of SAGS anchors: a block of anchors to a program, with their values along the second axis."""

import triton
import triton.language as tl

from splatworks.kernels import anchor_layout as al
from splatworks.kernels.gpu.bound import bound, constant, device_function

OWN, INPUTS, TALLY, PLANES = map(constant, (al.OWN, al.INPUTS, al.TALLY, al.PLANES))
SEEN, DISTANCE, ADAM, RARITY = map(constant, (al.SEEN_TALLY, al.DISTANCE_TALLY, al.ADAM_TALLY, al.RARITY_TALLY))
NOISE_ROW, NOISE_ROWS = constant(al.NOISE_ROW), constant(al.NOISE_ROWS)
assert al.OWN == al.ENCODING == al.TALLY  # one range of columns serves all three

anchor_tally, next_variance_weight, step_value = bound.anchor_tally, bound.next_variance_weight, bound.step_value


@device_function
def _pick(rows, column, wanted):
    return tl.sum(tl.where(column == wanted, rows, 0.0), axis=1, keep_dims=True)


@triton.jit(do_not_specialize=["count"])
def step(
    count, starts, members, seen_flags, d_points, settings, state, tallies, inputs, d_inputs, all_d_log_steps,
    BLOCK: tl.constexpr,
):  # fmt: skip
    anchor, column = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None], tl.arange(0, OWN)[None, :]
    member = tl.load(starts + anchor, mask=anchor < count, other=0)
    end = tl.load(starts + anchor + 1, mask=anchor < count, other=0)
    gradient = tl.zeros([BLOCK, OWN], tl.float32)
    d_encoding, total = gradient, gradient
    left = tl.max(end - member)
    while left > 0:
        point = tl.load(members + member, mask=member < end, other=0)
        counts = tl.load(seen_flags + point, mask=member < end, other=0) != 0
        row, share = d_points + point.to(tl.int64) * (INPUTS + TALLY) + column, tl.where(point == anchor, 1.0, 0.5)
        gradient += share * tl.load(row, mask=counts, other=0.0)
        d_encoding += share * tl.load(row + OWN, mask=counts, other=0.0)
        total += share * tl.load(row + INPUTS, mask=counts, other=0.0)
        member += 1
        left -= 1

    sightings = _pick(total, column, SEEN)
    seen, wide = sightings > 0.0, anchor.to(tl.int64)
    d_row, tally_row = d_inputs + wide * INPUTS + column, tallies + wide * TALLY + column
    tl.store(d_row, tl.load(d_row, mask=seen) + gradient, mask=seen)
    tl.store(d_row + OWN, tl.load(d_row + OWN, mask=seen) + d_encoding, mask=seen)
    tally = tl.load(tally_row, mask=seen, other=0.0)
    variance_weight = next_variance_weight(_pick(tally, column, ADAM))
    facts = _pick(total, column, DISTANCE) / sightings, variance_weight, _pick(tally, column, RARITY)
    tl.store(
        tally_row, tl.where(column == ADAM, variance_weight, tally + anchor_tally(total, sightings, column)), mask=seen
    )

    planes, rows = (), ()
    for plane in tl.static_range(PLANES):
        planes = planes + (tl.load(state + (wide + plane * count.to(tl.int64)) * OWN + column, mask=seen, other=0.0),)
    for row_index in tl.static_range(NOISE_ROW):
        rows = rows + (tl.load(settings + row_index * OWN + column),)
    rows = rows + (tl.load(settings + (NOISE_ROW + anchor % NOISE_ROWS) * OWN + column),)
    own_inputs = inputs + wide * INPUTS + column
    found = step_value(gradient, tl.load(own_inputs, mask=seen, other=0.0), planes, rows, facts, column)
    for plane in tl.static_range(3):
        tl.store(state + (wide + plane * count.to(tl.int64)) * OWN + column, found[plane], mask=seen)
    tl.store(own_inputs, found[3], mask=seen)
    d_log_steps = tl.sum(tl.where(seen, found[4], 0.0), axis=0, keep_dims=True)
    tl.store(all_d_log_steps + tl.program_id(0) * OWN + column, d_log_steps)
