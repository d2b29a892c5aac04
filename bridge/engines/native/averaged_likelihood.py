"""The averaged models' likelihood with all coefficients integrated out, from cross-products.

A matrix holds the precision-weighted cross-products of (term 1, ..., term K, outcome) as a packed
lower triangle, followed by a log determinant. Integrating out a normal coefficient is a rank-one
update. After a case's deviations from theta are integrated out, its matrix is the quadratic form in
theta, so the cases' matrices add up and theta is integrated out in the same way.
"""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bridge.arrays import FloatArray, IntArray
from bridge.engines.native.compilation import jit_entry, jit_inline
from bridge.engines.native.variates import RngState, sample_normal
from bridge.models.model import Model
from bridge.models.model_space import ModelSpace

_LAG, _CONDITION, _PREVIOUS_CONDITION, _IS_PHASE_START, _ROW_COUNT = range(5)


class CrossProducts(NamedTuple):
    """The sufficient statistics of rows that share a lag and a pair of conditions.

    Attributes
    ----------
    offsets, classes
        Case j has the classes ``offsets[j]`` up to ``offsets[j + 1]``, each a row of `classes`.
    sums
        (onsets, classes, 3, matrix): with z a row and p the one before, the sums of z z', of
        z p' + p z', and of p p'.
    """

    offsets: IntArray
    classes: IntArray
    sums: FloatArray


_CLASS_CACHE: WeakKeyDictionary[ModelSpace, tuple[IntArray, IntArray, IntArray]] = (
    WeakKeyDictionary()
)


def build_cross_products(model: Model, space: ModelSpace, outcome: FloatArray) -> CrossProducts:
    """Return the statistics of `outcome`, which has one value for each observed row."""
    study, design = model.study, model.design_matrix
    rows = design.observed_rows
    if space not in _CLASS_CACHE:
        condition = study.condition[rows]
        previous = np.roll(condition, 1) * (design.lag > 0)
        keys = np.column_stack(
            [study.case[rows], design.lag, condition, previous, space.is_phase_start]
        )
        unique, index, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
        offsets = np.searchsorted(unique[:, 0], np.arange(len(study.cases) + 1))
        _CLASS_CACHE[space] = offsets, np.column_stack([unique[:, 1:], counts]), index.ravel()
    offsets, classes, class_index = _CLASS_CACHE[space]
    onset_count, _, term_count = space.values.shape
    table = np.empty((onset_count, len(rows), term_count + 1))
    table[..., :-1], table[..., -1] = space.values[:, rows], outcome
    sums = np.zeros((onset_count, len(classes), 3, get_matrix_size(term_count)))
    _accumulate_rows(table, class_index, sums)
    return CrossProducts(offsets, classes, sums)


def get_matrix_size(term_count: int) -> int:
    return (term_count + 1) * (term_count + 2) // 2 + 1


@jit_entry
def _accumulate_rows(table: FloatArray, class_index: IntArray, sums: FloatArray) -> None:
    for onset in range(len(table)):
        for row in range(len(class_index)):
            # A row that starts a series gives the previous one a weight of 0.
            z, p, target = table[onset, row], table[onset, row - 1], sums[onset, class_index[row]]
            index = 0
            for i in range(len(z)):
                for j in range(i + 1):
                    target[0, index] += z[i] * z[j]
                    target[1, index] += z[i] * p[j] + p[i] * z[j]
                    target[2, index] += p[i] * p[j]
                    index += 1


@jit_inline
def compute_class_weights(
    data: CrossProducts,
    case: int,
    log_sigma: float,
    z_rho: float,
    log_ratios: FloatArray,
    inverse_ratios: FloatArray,
    restart: int,
    weights: FloatArray,
) -> None:
    """Write each class's three weights, and then its log determinant, to `weights`."""
    decay = math.exp(-2 * abs(z_rho))
    rho = math.copysign((1 - decay) / (1 + decay), z_rho)
    innovation_share = 4 * decay / ((1 + decay) * (1 + decay))  # 1 - rho^2, without cancellation.
    log_share, innovation_precision = math.log(innovation_share), math.exp(-2 * log_sigma)
    for c in range(data.offsets[case], data.offsets[case + 1]):
        lag, condition = data.classes[c, _LAG], data.classes[c, _CONDITION]
        carry, precision, log_variance = rho, innovation_precision, 2 * log_sigma
        if lag == 0 or (restart and data.classes[c, _IS_PHASE_START]):
            carry, precision, log_variance = (
                0.0,
                precision * innovation_share,
                log_variance - log_share,
            )
        elif lag > 1:
            carry = rho**lag
            widening = (1 - carry * carry) / innovation_share
            precision, log_variance = precision / widening, log_variance + math.log(widening)
        a = inverse_ratios[condition]
        b = carry * inverse_ratios[data.classes[c, _PREVIOUS_CONDITION]]
        weights[c, 0], weights[c, 1] = precision * a * a, -precision * a * b
        weights[c, 2] = precision * b * b
        weights[c, 3] = data.classes[c, _ROW_COUNT] * (log_variance + 2 * log_ratios[condition])


@jit_inline
def sum_classes(
    data: CrossProducts, case: int, onset: int, weights: FloatArray, matrix: FloatArray
) -> None:
    """Write the case's matrix under `onset`."""
    last, log_determinant = len(matrix) - 1, 0.0
    for i in range(last + 1):
        matrix[i] = 0.0
    for c in range(data.offsets[case], data.offsets[case + 1]):
        sums, w0, w1, w2 = data.sums[onset, c], weights[c, 0], weights[c, 1], weights[c, 2]
        for i in range(last + 1):  # The usual length, 16, is a multiple of the vector width.
            matrix[i] += w0 * sums[0, i] + w1 * sums[1, i] + w2 * sums[2, i]
        log_determinant += weights[c, 3]
    matrix[last] = log_determinant


@jit_inline
def _get_entry(matrix: FloatArray, i: int, j: int) -> float:
    return matrix[np.uint64((i * (i + 1) >> 1) + j if i >= j else (j * (j + 1) >> 1) + i)]


@jit_inline
def integrate_terms(
    matrix: FloatArray,
    term_count: int,
    variances: FloatArray,
    pivots: FloatArray,
    keeps_terms: bool,
) -> None:
    """Integrate out a N(0, ``variances[k]``) addition to each coefficient k, in place.

    ``pivots[k]`` receives column k as it was before that step, and then the conditional variance.
    Unless `keeps_terms`, only the entries of the later terms and the outcome are updated.
    """
    determinant = 1.0
    for k in range(term_count):
        if variances[k] == 0:
            pivots[k, term_count + 1] = 0.0
            continue
        first = 0 if keeps_terms else k + 1
        for i in range(first, term_count + 1):
            pivots[k, np.uint64(i)] = _get_entry(matrix, i, k)
        factor = 1 + variances[k] * max(_get_entry(matrix, k, k), 0.0)
        variance = pivots[k, term_count + 1] = variances[k] / factor
        for i in range(first, term_count + 1):
            scaled, start = variance * pivots[k, np.uint64(i)], i * (i + 1) >> 1
            for j in range(first, i + 1):
                matrix[np.uint64(start + j)] -= scaled * pivots[k, np.uint64(j)]
        determinant *= factor
        if determinant > 1e150:
            matrix[len(matrix) - 1] += math.log(determinant)
            determinant = 1.0
    matrix[len(matrix) - 1] += math.log(determinant)


@jit_inline
def shift_outcome(matrix: FloatArray, term_count: int, k: int, mean: float) -> None:
    """Subtract `mean` times term k from the outcome."""
    start = term_count * (term_count + 1) >> 1
    matrix[start + term_count] += mean * (mean * _get_entry(matrix, k, k) - 2 * matrix[start + k])
    for i in range(term_count):
        matrix[start + i] -= mean * _get_entry(matrix, i, k)


@jit_inline
def sample_coefficients(
    pivots: FloatArray, keeps_terms: bool, coefficients: FloatArray, rng: RngState
) -> None:
    """Add to `coefficients` a draw of what `integrate_terms` integrated out.

    If `keeps_terms`, the draw is conditional on the values that `coefficients` holds. Otherwise
    these must be 0.
    """
    term_count = len(coefficients)
    for k in range(term_count - 1, -1, -1):
        variance, residual = pivots[k, term_count + 1], pivots[k, term_count]
        first = 0 if keeps_terms else k + 1
        if variance > 0:
            for i in range(first, term_count):
                residual -= pivots[k, i] * coefficients[i]
            coefficients[k] += variance * residual + math.sqrt(variance) * sample_normal(rng)
