"""Sparse matrices with equally many entries in each row, whose products are quick in both directions."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


class SparseRows:
    """Row i has `weights[i]` in the columns `indices[i]`. Both are (rows, K), and the indices int32."""

    def __init__(self, indices: Tensor, weights: Tensor, columns: int) -> None:
        self.indices, self.weights, self.columns = indices.contiguous(), weights.contiguous(), columns

    @functools.cached_property
    def _by_columns(self) -> list[Tensor]:
        from scipy.sparse import csr_array

        rows, width = self.indices.shape
        weights, indices = (tensor.flatten().cpu().numpy() for tensor in (self.weights, self.indices))
        starts = np.arange(rows + 1, dtype=np.int32 if rows * width < 2**31 else np.int64) * width
        matrix = csr_array((weights, indices, starts), shape=(rows, self.columns)).tocsc()
        return [torch.from_numpy(part).to(self.indices.device) for part in (matrix.indices, matrix.indptr, matrix.data)]

    @property
    def rows_of_columns(self) -> tuple[Tensor, Tensor]:
        """(rows, starts): column j has entries in `rows[starts[j] : starts[j + 1]]`."""
        return self._by_columns[0], self._by_columns[1]

    def __matmul__(self, dense: Tensor) -> Tensor:
        return _Product.apply(self, dense)

    def transposed_times(self, dense: Tensor) -> Tensor:
        rows, starts, weights = self._by_columns
        return embedding_bag(rows, dense.contiguous(), starts[:-1], mode="sum", per_sample_weights=weights)

    def column_maxima(self, dense: Tensor) -> Tensor:
        """For each column, the channel-wise maximum of `dense` over the rows that have an entry there."""
        rows, starts = self.rows_of_columns
        return embedding_bag(rows, dense, starts[:-1], mode="max")


class _Product(torch.autograd.Function):
    """The backward pass of torch's own sorts the indices anew each time."""

    @staticmethod
    def forward(ctx: Any, matrix: SparseRows, dense: Tensor) -> Tensor:
        ctx.matrix = matrix
        return embedding_bag(matrix.indices, dense.detach().contiguous(), mode="sum", per_sample_weights=matrix.weights)

    @staticmethod
    def backward(ctx: Any, d_product: Tensor) -> tuple[None, Tensor]:
        return None, ctx.matrix.transposed_times(d_product)
