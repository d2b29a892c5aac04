"""The structure of a parameter's name. Names are formatted and parsed here and nowhere else."""

import re
from collections.abc import Iterable
from typing import NamedTuple

EFFECT_STEMS = ("mean_effect", "level_change", "trend_change", "mid_effect")
"""The effects of a treatment against the baseline."""
MAIN_EFFECT_STEMS = ("mean_effect", "level_change")
"""The effects that are also reported by cluster and by moderator."""

_ELEMENT_PATTERN = re.compile(r"(.+?)\[(.+)\]", re.DOTALL)


class ParameterKey(NamedTuple):
    """A parameter of a built-in model, named as in ``level_change_std:C[Ben]``.

    Attributes
    ----------
    condition
        The treatment's label; None for the first treatment and for a parameter of no treatment.
    case
        The case's label, or the cluster's in `for_cluster`; None for
        the only case, the average or the population.
    scale
        The suffix of the family's effect scale, such as "std"; None for the link scale.
    """

    stem: str
    condition: str | None = None
    case: str | None = None
    scale: str | None = None

    @classmethod
    def parse(cls, name: str) -> ParameterKey:
        """Return the key of a `name` that has no case and no scale, such as a prior's."""
        stem, separator, condition = name.partition(":")
        return cls(stem, condition if separator else None)

    @property
    def name(self) -> str:
        name = self.stem if self.scale is None else f"{self.stem}_{self.scale}"
        if self.condition is not None:
            name = f"{name}:{self.condition}"
        return name if self.case is None else format_element(name, [self.case])

    @property
    def between_case_sd(self) -> ParameterKey:
        """The key of this coefficient's SD between cases."""
        return ParameterKey(f"sd_{self.stem}", self.condition)

    @property
    def between_cluster_sd(self) -> ParameterKey:
        return ParameterKey(f"sd_cluster_{self.stem}", self.condition)

    @property
    def for_new_cluster(self) -> ParameterKey:
        """The key of this effect's prediction for a cluster that was not studied."""
        return ParameterKey(f"new_cluster_{self.stem}", self.condition)

    def for_cluster(self, cluster: str) -> ParameterKey:
        return ParameterKey(f"cluster_{self.stem}", self.condition, cluster)

    def by_moderator(self, moderator: str) -> ParameterKey:
        """Return the key of this parameter's slope on `moderator`."""
        label = moderator if self.condition is None else f"{self.condition}:{moderator}"
        return ParameterKey(f"{self.stem}_by", label)

    def with_case(self, case: str) -> ParameterKey:
        return ParameterKey(self.stem, self.condition, case, self.scale)

    def with_scale(self, scale: str) -> ParameterKey:
        return ParameterKey(self.stem, self.condition, self.case, scale)


def format_element(array_name: str, subscripts: Iterable[object]) -> str:
    """Return the name of an array's element, such as ``beta[2,1]`` or ``sigma[Ben]``."""
    return f"{array_name}[{','.join(map(str, subscripts))}]"


def split_element(name: str) -> tuple[str, str | None]:
    """Return the array's name and the subscript text of `name`, which is None for a scalar."""
    match = _ELEMENT_PATTERN.fullmatch(name)
    return (match[1], match[2]) if match else (name, None)


def to_wildcard(name: str) -> str:
    """Return the name that stands for all elements of the array: ``sigma[*]`` for ``sigma[2]``."""
    array_name, subscript = split_element(name)
    return name if subscript is None else format_element(array_name, "*")
