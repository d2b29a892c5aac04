"""Outcome families. Each module here lists its own in ``FAMILIES``; nothing else names them."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from bridge.errors import InputError
from bridge.models.families.base import OutcomeFamily


@cache
def load_families() -> dict[str, OutcomeFamily]:
    """Return every family that a module of this package defines, by name."""
    modules = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
    families = [family for module in modules for family in getattr(module, "FAMILIES", ())]
    # The normal family comes first in messages and help.
    return {family.name: family for family in sorted(families, key=lambda f: f.has_latent_errors)}


def get_family(name: str) -> OutcomeFamily:
    families = load_families()
    if name not in families:
        raise InputError(f"There is no family {name!r}. Choose from {', '.join(families)}.")
    return families[name]
