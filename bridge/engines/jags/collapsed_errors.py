"""The AR(1) errors of a collapsed program, and each case's matrix under a normal outcome.

Rows that share a case, a lag, a condition, a previous condition and whether they start a phase
form a class, and have the same transition from the previous error.
"""

from dataclasses import dataclass

import numpy as np

from bridge.arrays import FloatArray, IntArray
from bridge.engines.jags.default_model import NamedArrays, format_block
from bridge.models.model import Model


def format_node(name: str, *subscripts: object) -> str:
    """Return the element of `name`, omitting any empty subscript."""
    text = ", ".join(filter(None, map(str, subscripts)))
    return f"{name}[{text}]" if text else name


@dataclass(frozen=True, eq=False)
class RowClasses:
    """Each observed row's case and class within it, and the classes' attributes as JAGS data.

    Cases with fewer classes than the maximum are padded with zeros, which the code does not read.
    """

    index: tuple[IntArray, IntArray]
    data: NamedArrays


def classify_rows(model: Model) -> RowClasses:
    design = model.design_matrix
    case, condition = (a[design.observed_rows] for a in (model.study.case, model.study.condition))
    attributes = {
        "lag": design.lag,
        "condition": condition + 1,
        "previous_condition": np.where(design.lag > 0, np.roll(condition, 1), condition) + 1,
        "is_phase_start": model.space.is_phase_start if model.space else np.zeros_like(case),
    }
    keys = np.column_stack([case, *attributes.values()])
    classes, class_of_row = np.unique(keys, axis=0, return_inverse=True)
    class_counts = np.bincount(classes[:, 0], minlength=len(model.study.cases))
    shape = len(class_counts), class_counts.max()
    index = case, class_of_row - (np.cumsum(class_counts) - class_counts)[case]
    data = {"class_count": class_counts.astype(float), "row_count": np.zeros(shape)}
    np.add.at(data["row_count"], index, 1)
    for name, values in attributes.items():
        data[name] = np.zeros(shape)
        data[name][index] = values
    return RowClasses(index, data)


def format_transitions(group: str) -> list[str]:
    """Return the statements for the classes of case j, whose choices have the subscript `group`."""
    ratio, previous_ratio = (
        format_node("ratio", group, f"{name}[j, m]") for name in ("condition", "previous_condition")
    )
    restart = format_node("restart", group)
    return [
        "# The error of a row in class m is N(carry * previous error, variance).",
        "stationary_variance[j] <- case_s[j]^2 / (1 - case_rho[j]^2)",
        *format_block(
            "for (m in 1:class_count[j])",
            f"is_continued[j, m] <- (lag[j, m] > 0) * (1 - {restart} * is_phase_start[j, m])",
            "phi[j, m] <- is_continued[j, m] * case_rho[j]^lag[j, m]",
            f"carry[j, m] <- phi[j, m] * ({ratio} / {previous_ratio})",
            f"variance[j, m] <- stationary_variance[j] * {ratio}^2 * (1 - phi[j, m]^2)",
        ),
    ]


def sum_cross_products(model: Model, classes: RowClasses, z: FloatArray) -> NamedArrays:
    """Return each class's sums of products of `z`, which is shaped (onsets, rows, 1 + K)."""
    current = z.swapaxes(0, 1)
    previous = np.roll(current, 1, axis=0) * (model.design_matrix.lag > 0)[:, None, None]
    i, k = np.tril_indices(z.shape[2])
    data = {"zero_matrix": np.zeros(len(i))}
    for name, products in (
        ("S1", current[..., i] * current[..., k]),
        ("S2", current[..., i] * previous[..., k] + previous[..., i] * current[..., k]),
        ("S3", previous[..., i] * previous[..., k]),
    ):
        data[name] = np.zeros((*classes.data["lag"].shape, *products.shape[1:]))
        np.add.at(data[name], classes.index, products)
    return data


def format_normal_case(group: str) -> list[str]:
    """Return the statements that set case j's ``case_matrix[j, 1, ]`` and ``error_log_det[j]``."""
    onset = format_node("onset_index", group)
    return [
        "# With z0 the previous row's z, the data hold S1 = sum(z z'), S2 = sum(z z0' + z0 z') and",
        "# S3 = sum(z0 z0') by case, class and onset.",
        "partial_sum[j, 1, 1:E] <- zero_matrix[1:E]",
        *format_block(
            "for (m in 1:class_count[j])",
            "w1[j, m] <- 1 / variance[j, m]",
            "w2[j, m] <- -w1[j, m] * carry[j, m]",
            "w3[j, m] <- -w2[j, m] * carry[j, m]",
            "partial_sum[j, m + 1, 1:E] <- partial_sum[j, m, 1:E] +",
            f"  w1[j, m] * S1[j, m, {onset}, 1:E] + w2[j, m] * S2[j, m, {onset}, 1:E] +",
            f"  w3[j, m] * S3[j, m, {onset}, 1:E]",
        ),
        "case_matrix[j, 1, 1:E] <- partial_sum[j, class_count[j] + 1, 1:E]",
        "error_log_det[j] <- sum(row_count[j, 1:class_count[j]] *",
        "  log(variance[j, 1:class_count[j]]))",
    ]
