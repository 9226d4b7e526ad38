"""The SAGS model in the training loop.

Every step decodes the visible anchors and moves the seen ones. The hash grid changes slowly, so it is refreshed every
few steps with the gradient gathered since. Rarer rounds do the same for the graph. In them the anchors first grow and
are pruned, then snap to the lattice, and at last have their values rounded, a share at a time.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from splatworks.geometry import octree
from splatworks.geometry.compact import CompactScene, Frame, half_cells
from splatworks.geometry.splats import SH_DC, Splats
from splatworks.jobs.reconstruct.sags import network, quantiser
from splatworks.jobs.reconstruct.sags.design import SagsDesign
from splatworks.jobs.reconstruct.sags.links import Links
from splatworks.kernels import anchor_layout as al
from splatworks.kernels import layout
from splatworks.kernels.backend import AnchorState, Backend, Blended, Decodable, Projection, Viewport
from splatworks.kernels.formulas.adam import BETA1, BETA2
from splatworks.rendering.sags.points import decode_along, spheres_of
from splatworks.training import density, gaussians
from splatworks.training.recipe import Recipe, decay

# Learning rates at the first and the last step. Positions and bounds learn as the plain model's do.
OPACITY_RATES = 2.5e-2, 8e-3
COLOR_RATES = 2e-2, 2e-3
TURN_RATES = 3.5e-2, 7e-3
FREE_RATES = 1.5e-2, 4e-3
NAT_PRICE = 0.003  # the share of the loss that one nat for every anchor is worth

# Shares of the steps.
GROWTH_SHARE = 0.95  # growth runs on the plain model's schedule, squeezed into this
PRICED_FROM, SNAP_AT, ROUNDED_AT = 0.3, 0.8, 0.97
REFRESHES, MIN_REFRESH_INTERVAL = 240, 8


class Anchors:
    """SAGS anchors in training. `pixel_angle` is the radians that a pixel spans at the working size."""

    def __init__(
        self, backend: Backend, splats: Splats, frame: Frame, recipe: Recipe, design: SagsDesign, compression: float,
        views: int, pixel_angle: float,
    ) -> None:  # fmt: skip
        backend.prepare_anchors(training=True)
        self.backend, self.recipe, self.design, self.frame = backend, recipe, design, frame
        self._views, self._pixel_angle, self._compression = views, pixel_angle, compression
        self._growth = replace(
            recipe, steps=int(GROWTH_SHARE * recipe.steps), max_splats=design.anchors(recipe.max_splats)
        )
        self._buffers, device = backend.buffers(recipe.max_splats), backend.device
        self._decoders = network.Decoders(recipe.random("decoders", 0), device)
        self._table = network.Table(self._growth.max_splats if design.encoding else 0, device)
        self._quantiser = quantiser.Quantiser(device, pixel_angle)

        self._planes = torch.zeros(al.PLANES, len(splats), al.OWN, device=device)
        self._planes[al.VALUE_PLANE] = backend.upload(_first_values(splats, recipe))
        self._planes[al.STEP_PLANE] = 1e-4 * frame.distance * pixel_angle
        self._tallies = torch.zeros(len(splats), al.TALLY, device=device)
        self._octaves = torch.zeros(0, dtype=torch.int64, device=device)  # from the snap on
        self._faded_steps, self._paid = 0.0, 0.0
        self._link(frame.to_lattice(splats.means.numpy()))
        self._reset_inputs()
        self._renew()
        self._drawn: tuple[tuple[Tensor, Tensor], Decodable, Projection, Blended] | None = None

    def __len__(self) -> int:
        return len(self._links.pairs)

    def draw(self, viewport: Viewport, step: int) -> Tensor:
        backend, folded = self.backend, self._decoders.fold(self._global_feature)
        points = self._points(folded[0])
        table = self._buffers.per_group("splats", len(self._spheres), al.USED_OUTPUTS, layout.GROUP)
        backend.decode(points, viewport, table)
        projection = backend.project(table, len(self), 1, viewport, self._buffers)
        blended = backend.blend(projection, 3, gaussians.MIN_TRANSMITTANCE, self._buffers)
        self._drawn = folded, points, projection, blended
        return blended.image

    def update(self, d_image: Tensor, step: int, loss: float) -> Tensor:
        assert self._drawn is not None
        (folded, points, projection, blended), self._drawn = self._drawn, None
        backend, buffers, done = self.backend, self._buffers, step / self.recipe.steps
        screen = backend.blend_backward(projection, blended, d_image, buffers)
        d_table = buffers.per_group("d_splats", *projection.table.shape)
        d_pose = backend.project_backward(projection, screen, d_table, None)
        seen, d_points, d_weights = backend.decode_backward(points, projection, screen, d_table, buffers)
        self._decoders.step(folded, d_weights, done)

        price = NAT_PRICE * self._compression * loss / self._growth.max_splats if self._is_priced(step) else 0.0
        state = AnchorState(self._planes, self._tallies, self._d_inputs, self._links.starts, self._links.members)
        self._quantiser.state[1] += backend.step_anchors(
            self._inputs, state, seen, d_points, self._settings(step, price)
        )
        self._faded_steps, self._paid = self._faded_steps + 1, self._paid + price * len(self._tallies)

        interval = density.interval(self._growth)
        refresh_interval = max(MIN_REFRESH_INTERVAL, self.recipe.steps // REFRESHES)
        position = (step + 1) % interval
        if position % refresh_interval == 0 and position <= interval - refresh_interval / 2:
            if self.design.encoding and done < network.GRID_UNTIL:
                self._table.step(self._links.grid.encode_backward(self._d_inputs[:, al.OWN :]), done)
                self._d_inputs[:, al.OWN :] = 0
            if not position:
                self._round(step + 1)
            self._renew()
        return d_pose

    def splats(self, origin: np.ndarray) -> Splats:
        """Each as it is seen from its anchor's usual side."""
        points = self._points(self._weights())
        table = decode_along(self.backend, points, self._sight_lines()[self._links.pairs[:, 0]])
        return Splats.from_rows(self.backend.unpack(table, len(self), 0, al.USED_OUTPUTS), origin)

    def finish(self, origin: np.ndarray) -> CompactScene:
        if not len(self._octaves):
            self._quantiser.assign_steps(self._planes, self._tallies, self._distances())
            self._snap()
        codes = quantiser.codes_of(self._planes, self._quantiser.steps(self._octaves)).int()
        weights = self._weights().half()
        tensors = self._octaves, codes, self._quantiser.finest_steps, self._table.entries.to(torch.int8), weights
        octaves, codes_array, steps, grid, weights_array = (tensor.cpu().numpy() for tensor in tensors)
        return CompactScene(
            self.frame, self._links.positions, self._links.nearest, octaves, codes_array, steps, grid, weights_array,
            self.design.neighbours, self.design.midpoints, origin, self.recipe.antialiased,
        )  # fmt: skip

    def state(self) -> dict[str, np.ndarray]:
        tensors = {name: getattr(self, f"_{name}") for name in _OWN_STATE}
        tensors |= {name: getattr(self, f"_{name}").state for name in _PARTS}
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        return arrays | {"positions": self._links.positions, "sums": np.array([self._faded_steps, self._paid])}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        for name in _OWN_STATE:
            setattr(self, f"_{name}", torch.tensor(state[name], device=self.backend.device))
        for name in _PARTS:
            getattr(self, f"_{name}").state = torch.tensor(state[name], device=self.backend.device)
        self._faded_steps, self._paid = state["sums"].tolist()
        self._link(state["positions"])

    def _weights(self) -> Tensor:
        return self._decoders.fold(self._global_feature)[0].detach()

    def _points(self, weights: Tensor) -> Decodable:
        return Decodable(
            self._inputs, self._links.pairs, self._spheres, len(self), weights.detach(), self.frame.distance
        )

    def _is_priced(self, step: int) -> bool:
        """From the end of a round on, because that round hands out the first steps."""
        return step - step % density.interval(self._growth) >= PRICED_FROM * self.recipe.steps

    def _settings(self, step: int, price: float) -> Tensor:
        schedules = gaussians.MEAN_RATES, gaussians.SCALE_RATES, OPACITY_RATES, COLOR_RATES, TURN_RATES, FREE_RATES
        mean, bound, opacity, color, turn, free = (decay(*rates, step / self.recipe.steps) for rates in schedules)
        rows = self.recipe.random("noise", step).random((al.NOISE_ROW + al.NOISE_ROWS, al.OWN), np.float32) - 0.5
        rows *= self._is_priced(step)
        rows[al.RATE_ROW], rows[al.PRICE_ROW] = free, price
        rows[al.RATE_ROW, :13] = [mean * self._pixel_angle] * 3 + [bound] * 3 + [opacity] + [color] * 3 + [turn] * 3
        settings = self.backend.upload(rows)
        settings[al.WIDTH_ROW] = self._quantiser.state[2]
        return settings

    def _link(self, positions: np.ndarray) -> None:
        self._links = Links.at(positions, self.backend, self.frame, self.design, self._table.rows)

    def _learn_graph(self) -> None:
        """Pass the features' gathered gradient on to the neighbours, and renew what the graph encoder adds."""
        with torch.enable_grad():
            features = self._planes[al.VALUE_PLANE, :, al.FEATURES :].contiguous().requires_grad_()
            local = self._links.graph.local_features(features)
        (gradient,) = torch.autograd.grad(local, features, self._d_inputs[:, al.FEATURES : al.OWN])
        self._planes[al.MOMENTUM_PLANE, :, al.FEATURES :].add_(gradient, alpha=1 - BETA1)
        self._planes[al.VARIANCE_PLANE, :, al.FEATURES :].addcmul_(gradient, gradient, value=1 - BETA2)
        self._planes[al.GRAPH_PLANE, :, al.FEATURES :] = local.detach()

    def _renew(self) -> None:
        """Bring the encoding, the global feature and the spheres up to date."""
        values, steps = self._planes[al.VALUE_PLANE], self._planes[al.STEP_PLANE]
        self._inputs[:, al.OWN :] = self._links.grid.encode(self._table.entries)
        self._global_feature = values.amax(0)[al.FEATURES :] * self.design.global_feature
        reach = steps[:, 0] / 2
        if len(self._octaves):
            reach = self.backend.upload(half_cells(self._links.positions) * self.frame.spacing).float()
        self._spheres = spheres_of(self.backend, values, reach, self._links.pairs)

    def _round(self, step: int) -> None:
        done, tallies = step / self.recipe.steps, self._tallies
        tallies[:, al.RARITY_TALLY] = (self._faded_steps / tallies[:, al.SEEN_TALLY]).clamp(1, self._views)
        if not len(self._octaves) and self._is_priced(step):
            if self._paid:
                self._quantiser.tune(self._paid)
            self._quantiser.assign_steps(self._planes, tallies, self._distances())
        self._paid = 0.0
        self._quantiser.state[1] = 0

        if len(self._octaves):
            share = (done - SNAP_AT) / (ROUNDED_AT - SNAP_AT)
            quantiser.round_off(self._planes, self._quantiser.steps(self._octaves), share)
        elif density.is_due(step, self._growth):
            self._refine(step)
        elif done >= SNAP_AT:
            self._snap()
        fading = density.fading(self._growth, self._views)
        self._tallies[:, : al.ADAM_TALLY] *= fading
        self._faded_steps *= fading

        planes = self._planes
        if self.design.neighbours:
            self._learn_graph()
        self._reset_inputs()
        if self._is_priced(step):
            steps = (
                self._quantiser.steps(self._octaves)
                if len(self._octaves)
                else planes[al.STEP_PLANE, :, al.LOG_BOUNDS :]
            )
            self._quantiser.predict(planes, self._links.graph, steps)
            noise = self.backend.upload(self.recipe.random("round", step).random(planes.shape[1:], np.float32))
            self._inputs[:, : al.OWN].addcmul_(noise - 0.5, planes[al.STEP_PLANE])

    def _reset_inputs(self) -> None:
        own = self._planes[al.VALUE_PLANE] + self._planes[al.GRAPH_PLANE]
        self._inputs = torch.nn.functional.pad(own, (0, al.ENCODING))
        self._d_inputs = torch.zeros_like(self._inputs)

    def _distances(self) -> Tensor:
        seen, total = self._tallies[:, al.SEEN_TALLY], self._tallies[:, al.DISTANCE_TALLY]
        return (total / seen).where(seen > 1e-20, self.frame.distance)

    def _sight_lines(self) -> Tensor:
        directions = self._tallies[:, al.DIRECTION_TALLY : al.DIRECTION_TALLY + 3] + 1e-15
        return directions * (self._distances() / directions.norm(dim=1))[:, None]

    def _keep(self, sources: Tensor) -> None:
        self._planes, self._tallies = self._planes.index_select(1, sources), self._tallies.index_select(0, sources)
        self._d_inputs = self._d_inputs.index_select(0, sources)

    def _refine(self, step: int) -> None:
        """Prune and split as the plain model does, by each anchor's usual splat."""
        values, tallies, count = self._planes[al.VALUE_PLANE], self._tallies, len(self._tallies)
        weight, pull, seen, opacity = tallies[:, : al.DISTANCE_TALLY].unbind(1)
        sound = (opacity >= density.MIN_OPACITY * seen) & values.sum(1).isfinite()
        kept, parents = density.choose(sound, (seen, weight, pull), step, self._growth, self._views)

        anchors = replace(
            self._points(self._weights()), count=count, spheres=self._spheres[: -(-count // layout.GROUP)]
        )
        table = decode_along(self.backend, anchors, self._sight_lines())
        shape = self.backend.unpack(table, count, 0, layout.SH)[parents]
        halves = [values[parents], values[parents]]
        for half, new_shape in zip(halves, density.split(shape), strict=True):
            change = new_shape - shape
            half[:, : al.LOG_BOUNDS] += change[:, : layout.WXYZ]
            half[:, al.LOG_BOUNDS : al.FEATURES] += change[:, layout.LOG_SCALES : layout.OPACITY_LOGIT]
            half[:, al.FEATURES] += change[:, layout.OPACITY_LOGIT].clamp(min=-8) / network.OPACITY_GAIN
        values[parents] = halves[0]
        tallies[parents, al.WEIGHT_TALLY] *= 0.5
        tallies[parents, al.PULL_TALLY] = 0

        values = torch.cat([values.index_select(0, kept), halves[1]])
        order = density.morton_order(values[:, : al.LOG_BOUNDS])
        self._keep(torch.cat([kept, parents])[order])
        self._planes[al.VALUE_PLANE] = values.index_select(0, order)
        self._link(self.frame.to_lattice(self._planes[al.VALUE_PLANE, :, : al.LOG_BOUNDS].cpu().numpy()))

    def _snap(self) -> None:
        """Move each anchor to the centre of a cell as large as its step, for good."""
        xyz, cells = (
            self._planes[plane, :, : al.LOG_BOUNDS].cpu().numpy() for plane in (al.VALUE_PLANE, al.STEP_PLANE)
        )
        positions = self.frame.to_lattice(xyz, quantiser.lattice_levels(cells[:, 0], self.frame.spacing))
        order = octree.build(positions)[1]
        self._keep(self.backend.upload(order))
        self._octaves = self._quantiser.octaves(self._planes)
        self._planes[al.VALUE_PLANE, :, : al.LOG_BOUNDS] = self.backend.upload(self.frame.to_world(positions[order]))
        self._planes[al.STEP_PLANE, :, : al.LOG_BOUNDS] = 0
        self._link(positions[order])


_OWN_STATE = "planes", "tallies", "octaves", "inputs", "d_inputs", "spheres", "global_feature"
_PARTS = "decoders", "table", "quantiser"


def _first_values(splats: Splats, recipe: Recipe) -> Tensor:
    """(N, OWN) that the untrained decoders turn into about these splats."""
    values = torch.tensor(recipe.random("features", 0).normal(0, 0.1, (len(splats), al.OWN)), dtype=torch.float32)
    values[:, : al.LOG_BOUNDS], values[:, al.LOG_BOUNDS : al.FEATURES] = splats.means, splats.log_scales + np.log(2)
    features, rgb = values[:, al.FEATURES :], (0.5 + SH_DC * splats.sh[:, 0]).logit(0.02)
    features[:, network.OPACITY_FEATURE] = splats.opacity_logits / network.OPACITY_GAIN
    features[:, network.COLOR_FEATURES : network.TURN_FEATURES] = (
        rgb @ torch.tensor(network.RGB_FROM_FEATURES).inverse().float()
    )
    return values
