"""Generators of the stored simulations. A change here makes those simulations a different study."""

import numpy as np
import pandas as pd


def draw_errors(rng, count):
    return rng.standard_t(5, count)


def generate_frame(rng, effect):
    treated = np.arange(12) >= 5
    outcome = effect * treated + draw_errors(rng, 12)
    phase = np.where(treated, "B", "A")
    frame = pd.DataFrame({"session": np.arange(1, 13), "phase": phase, "outcome": outcome})
    return frame, {"level_change": effect}
