"""Moving splats into, out of and between tables."""

import pytest
import torch

from splatworks.kernels.layout import GROUP


@pytest.mark.parametrize("count", [0, 1, 16, 300])
def test_tables_hold_what_was_put_in(backend, count):
    rows = torch.arange(count * 21.0).view(count, 21)
    table = backend.pack(rows[:, :2], rows[:, 2], rows[:, 3:].reshape(count, 6, 3))
    by_splat = table.cpu().mT.flatten(0, 1)
    assert len(table) == -(-count // GROUP)
    assert torch.equal(by_splat[:count], rows) and not by_splat[count:].any()

    backend.overwrite(table, 4, -backend.upload(rows)[:, 4:6])
    rows[:, 4:6] *= -1
    indices = torch.arange(count).flip(0).repeat(2)[: count * 3 // 2]
    taken = backend.take(table, backend.upload(indices))
    assert torch.equal(backend.unpack(taken, len(indices), 1, 4, 5).cpu().flatten(1), rows[indices, 1:])
