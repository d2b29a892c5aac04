"""A saved run's chains in R's rjags."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bridge.posterior.draws import Draws
from bridge.r.session import RSession, open_r_session


@dataclass(frozen=True)
class RjagsSampler:
    """Chains after burn-in. `draw_count` is the number of draws per chain in settings.R."""

    session: RSession
    draw_count: int
    jags_version: str

    def draw(self, draw_count: int) -> Draws:
        """Return the next `draw_count` draws per chain, under scedbridge's parameter names."""
        result = self.session.call("draw_rjags", draw_count)
        start, _, thin = map(int, result["mcpar"])
        return Draws(tuple(result["names"]), result["values"], start, thin)


@contextmanager
def start_rjags(directory: Path) -> Iterator[RjagsSampler]:
    """Start the chains of a run `directory` with the packaged reproduce.R, not its own copy."""
    with open_r_session() as session:
        draw_count = int(session.call("start_rjags", str(directory))[0])
        yield RjagsSampler(session, draw_count, session.call("get_jags_version")[0])
