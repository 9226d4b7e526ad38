"""The training step of SAGS anchors, with one anchor's values across the lanes."""

from splatworks.kernels import anchor_layout as al
from splatworks.kernels.anchor_layout import INPUTS, OWN, TALLY
from splatworks.kernels.cpu.lanes import LANES, lane_numbers, spread
from splatworks.kernels.cpu.memory import Bytes, Floats, Ints, load, scratch, shifted, store
from splatworks.kernels.formulas.adam import next_variance_weight
from splatworks.kernels.formulas.anchors import anchor_tally, step_value
from splatworks.kernels.layout import GROUP

_POINT = INPUTS + TALLY


def step(
    chunk: int, chunk_groups: int, count: int, starts: Ints, members: Ints, seen: Bytes, d_points: Floats,
    settings: Floats, state: Floats, tallies: Floats, inputs: Floats, d_inputs: Floats, all_d_log_steps: Floats,
) -> None:  # fmt: skip
    total, d_log_steps, plane = scratch(_POINT), scratch(OWN), count * OWN
    for i in range(0, OWN, LANES):
        store(d_log_steps, i, 0.0)
    for anchor in range(chunk * chunk_groups * GROUP, min((chunk + 1) * chunk_groups * GROUP, count)):
        for i in range(0, _POINT, LANES):
            store(total, i, 0.0)
        is_seen = False
        for member in range(starts[anchor], starts[anchor + 1]):
            point = members[member]
            if seen[point]:
                is_seen, share = True, spread(1.0 if point == anchor else 0.5)
                for i in range(0, _POINT, LANES):
                    store(total, i, load(total, i) + share * load(d_points, point * _POINT + i))
        if not is_seen:
            continue
        for i in range(0, INPUTS, LANES):
            store(d_inputs, anchor * INPUTS + i, load(d_inputs, anchor * INPUTS + i) + load(total, i))
        tally, sightings = shifted(tallies, anchor * TALLY), spread(total[INPUTS + al.SEEN_TALLY])
        variance_weight = next_variance_weight(tally[al.ADAM_TALLY])
        distance = spread(total[INPUTS + al.DISTANCE_TALLY]) / sightings
        facts = distance, spread(variance_weight), spread(tally[al.RARITY_TALLY])
        for i in range(0, TALLY, LANES):
            store(tally, i, load(tally, i) + anchor_tally(load(total, INPUTS + i), sightings, lane_numbers() + i))
        tally[al.ADAM_TALLY] = variance_weight
        for i in range(0, OWN, LANES):
            own, row = shifted(state, anchor * OWN + i), shifted(settings, i)
            planes = (
                load(own, al.VALUE_PLANE * plane), load(own, al.MOMENTUM_PLANE * plane),
                load(own, al.VARIANCE_PLANE * plane), load(own, al.GRAPH_PLANE * plane),
                load(own, al.PRIOR_PLANE * plane), load(own, al.STEP_PLANE * plane),
            )  # fmt: skip
            rows = (
                load(row, al.RATE_ROW * OWN), load(row, al.WIDTH_ROW * OWN), load(row, al.PRICE_ROW * OWN),
                load(row, (al.NOISE_ROW + anchor % al.NOISE_ROWS) * OWN),
            )  # fmt: skip
            found = step_value(
                load(total, i), load(inputs, anchor * INPUTS + i), planes, rows, facts, lane_numbers() + i
            )
            store(own, al.VALUE_PLANE * plane, found[0])
            store(own, al.MOMENTUM_PLANE * plane, found[1])
            store(own, al.VARIANCE_PLANE * plane, found[2])
            store(inputs, anchor * INPUTS + i, found[3])
            store(d_log_steps, i, load(d_log_steps, i) + found[4])
    for i in range(0, OWN, LANES):
        store(all_d_log_steps, chunk * OWN + i, load(d_log_steps, i))
