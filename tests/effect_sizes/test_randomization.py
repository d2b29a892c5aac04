"""Randomization tests against brute force over every labelling of the sessions."""

import subprocess
import sys
from itertools import groupby, permutations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bridge
from bridge.effect_sizes import randomization

ALTERNATING = {"design": "alternating-treatments"}


def build_frame(assignments, seed=0):
    """Return whole-number outcomes, so that there are ties."""
    rng = np.random.default_rng(seed)
    rows = [
        (f"P{case}", session, phase, float(rng.integers(6) + (phase == "B")))
        for case, phases in enumerate(assignments)
        for session, phase in enumerate(phases, 1)
    ]
    return pd.DataFrame(rows, columns=["case", "session", "phase", "outcome"])


def list_runs(phases):
    return [(name, len(list(run))) for name, run in groupby(phases)]


def list_assignments(observed, min_phase_length=None, max_run=None, scheme=None, **_):
    """Filter all labellings of the sessions that have A or B in `observed`."""
    for phases in product(*("AB" if phase in "AB" else phase for phase in observed)):
        runs = list_runs(phases)
        if min_phase_length:
            is_valid = [name for name, _ in runs] == [name for name, _ in list_runs(observed)]
            is_valid &= min(length for _, length in runs) >= min_phase_length
        elif scheme == "blocks":
            size = len(set(observed))
            is_valid = all(
                len({*phases[i : i + size]}) == size for i in range(0, len(phases), size)
            )
        else:
            is_valid = sorted(phases) == sorted(observed)
            is_valid &= max(length for _, length in runs) <= (max_run or len(phases))
        if is_valid:
            yield phases


def compute_statistics(outcome, phases):
    a, b = (outcome[(np.array(list(phases)) == x) & ~np.isnan(outcome)] for x in "AB")
    if not (a.size and b.size):
        return np.array([0, 0.5])
    return np.array([b.mean() - a.mean(), (np.sign(b[:, None] - a).mean() + 1) / 2])


def compute_expected(frame, candidates, signs=None):
    """Return the observed statistics, the three p-values and the number of `candidates`."""
    cases = [part for _, part in frame.groupby("case")]
    outcomes = [
        x.outcome.to_numpy() * sign
        for x, sign in zip(cases, signs or [1] * len(cases), strict=True)
    ]

    def average_cases(assignment):
        return np.mean([*map(compute_statistics, outcomes, assignment, strict=True)], axis=0)

    observed = average_cases([part.phase for part in cases])
    null = np.array([*map(average_cases, candidates)])
    two_sided = np.mean(np.abs(null[:, 0]) >= abs(observed[0]) - 1e-9)
    return observed, [*(null >= observed - 1e-9).mean(axis=0), two_sided], len(null)


def assert_equals_brute_force(table, expected):
    observed, p_values, count = expected
    np.testing.assert_allclose(table["observed"][:2], observed, atol=1e-12)
    np.testing.assert_allclose(table["p_value"][:3], p_values)
    assert (table["assignment_count"][:3] == count).all()


DESIGNS = [
    (["AAAAABBBBBB"], {"min_phase_length": 2}),
    (["AAABBBBB", "AAAABBBBB", "AAAAAABB"], {"min_phase_length": 2}),
    (["AABBBAAABBBB"], {"min_phase_length": 2}),
    (["BBBAABBB", "AAABBAABB"], {"min_phase_length": 2}),
    (["AAABBBBCCC", "AAAABBCC"], {"min_phase_length": 2}),
    (["ABBABAABAB"], {}),
    (["ABBABAABABA"], {"max_run": 2}),
    (["ABBABA", "BABAAB"], {"max_run": 2}),
    (["ABCAACBBCAB"], {"max_run": 2}),
    (["ABBABAABAB"], {"scheme": "blocks"}),
    (["ABCCABBCA"], {"scheme": "blocks"}),
]


@pytest.mark.parametrize(("assignments", "options"), DESIGNS)
def test_exact_and_sampled_p_values_match_brute_force(assignments, options, monkeypatch):
    options = options if "min_phase_length" in options else options | ALTERNATING
    frame = build_frame(assignments)
    frame.loc[[0, 5], "outcome"] = np.nan, 2.5
    candidates = product(*(list_assignments(each, **options) for each in assignments))
    expected = compute_expected(frame, candidates)
    assert_equals_brute_force(bridge.randomization_test(frame, **options).table, expected)

    monkeypatch.setattr(randomization, "_MAX_ENUMERATED", 0)
    for limit in (0, 1000):
        monkeypatch.setattr(randomization, "_MAX_TABULATED", limit)
        table = bridge.randomization_test(frame, samples=40_000, **options).table
        # Four standard errors at p = 1/2.
        np.testing.assert_allclose(table["p_value"][:3], expected[1], atol=0.01)
        assert (table["assignment_count"] == 40_000).all()


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 3), min_size=2, max_size=4), st.integers(0, 99))
def test_any_phase_sequence_matches_brute_force(lengths, seed):
    phases = "".join("AB"[index % 2] * length for index, length in enumerate(lengths))
    frame, options = build_frame([phases], seed), {"min_phase_length": min(lengths)}
    expected = compute_expected(frame, product(list_assignments(phases, **options)))
    table = bridge.randomization_test(frame, design="reversal", **options).table
    assert_equals_brute_force(table, expected)


def test_case_order_matches_brute_force(monkeypatch):
    assignments = ["A" * count + "B" * (9 - count) for count in (2, 3, 5, 7)]
    frame = build_frame(assignments)
    expected = compute_expected(frame, permutations(assignments))
    assert_equals_brute_force(bridge.randomization_test(frame, scheme="case-order").table, expected)
    monkeypatch.setattr(randomization, "_MAX_ENUMERATED", 0)
    test = bridge.randomization_test(frame, scheme="case-order", samples=40_000)
    assert test.p_value == pytest.approx(expected[1][0], abs=0.01)


def test_cases_of_a_cluster_are_assigned_together():
    assignments = ["AABBBB", "AAABBB", "AAAABB"]
    frame = build_frame(np.repeat(assignments, 2))
    frame["class"] = frame.index // 12
    candidates = product(*(list_assignments(each, 2) for each in assignments))
    expected = compute_expected(frame, (np.repeat(each, 2, axis=0) for each in candidates))
    assert_equals_brute_force(bridge.randomization_test(frame, min_phase_length=2).table, expected)


def test_direction_turns_the_test():
    assignments = ["AAABBBBB", "AAAABBBB"]
    frame = build_frame(assignments)
    candidates = list(product(*(list_assignments(each, 2) for each in assignments)))
    frame["better"] = np.where(frame["case"] == "P0", "up", "down")
    table = bridge.randomization_test(frame, min_phase_length=2, direction="better").table
    assert_equals_brute_force(table, compute_expected(frame, candidates, [1, -1]))
    table = bridge.randomization_test(frame, min_phase_length=2, direction="down").table
    table.loc[0, "observed"] *= -1
    assert_equals_brute_force(table, compute_expected(frame, candidates, [-1, -1]))


@pytest.mark.parametrize(("factor", "offset"), [(1e-12, 0), (0.1, 1000), (1, 1e12)])
def test_ties_do_not_depend_on_the_unit(factor, offset):
    frame = build_frame(["ABBABAABAB"])
    expected = bridge.randomization_test(frame).table["p_value"]
    frame["outcome"] = frame["outcome"] * factor + offset
    assert bridge.randomization_test(frame).table["p_value"].equals(expected)


def test_initial_baseline_is_not_alternated():
    test = bridge.randomization_test(build_frame(["AAAABCCBCBBC"]))
    assert test.table["assignment_count"].tolist() == [70] * 3
    assert any(note.startswith("C minus B") for note in test.notes)


def test_seed_determines_the_sample():
    frame = build_frame(["AB" * 20])
    first, again, other = (
        bridge.randomization_test(frame, samples=5000, seed=seed).table for seed in (1, 1, 2)
    )
    assert first.equals(again)
    assert not first.equals(other)


@pytest.mark.parametrize(
    ("assignments", "options", "message"),
    [
        (["AAABBBB"], {}, "give min_phase_length=N"),
        (["AAABBBB"], {"min_phase_length": 4}, "session 1, P0 has a phase of 3 sessions"),
        (["AAABBBB"], {"min_phase_length": 0}, "give a whole number from 1"),
        (["AAABBBB"], {"scheme": "blocks"}, "must be start-points or case-order"),
        (["AAABBBB"], {"min_phase_length": 2, "max_run": 2}, "restricts only"),
        (["AAABBBB"], ALTERNATING, "no two conditions alternate"),
        (["ABABBBABA"], {"max_run": 2}, "session 4, P0 has 3 successive"),
        (["ABBBAABABA"], {"scheme": "blocks"}, "session 3, P0 has a block"),
        (["AABB", "AAAAAABB"], {"scheme": "case-order"}, "start points 3 and 7"),
    ],
)
def test_impossible_design_is_refused(assignments, options, message):
    with pytest.raises(bridge.InputError, match=message):
        bridge.randomization_test(build_frame(assignments), **options)


def test_command_writes_the_table_and_states_the_scheme(tmp_path):
    frame = build_frame(["AAAAABBBBBB"])
    frame.to_csv(tmp_path / "data.csv", index=False)
    arguments = "randomization-test", "data.csv", "--min-phase-length", "3", "--out", "out"
    command = [sys.executable, "-m", "bridge", *arguments]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "at least 3 sessions" in output
    assert "valid only if" in output
    table = pd.read_csv(tmp_path / "out/randomization.csv")
    assert list(table) == ["statistic", "observed", "p_value", "assignment_count"]
    expected = compute_expected(frame, product(list_assignments("AAAAABBBBBB", 3)))
    assert_equals_brute_force(table, expected)
