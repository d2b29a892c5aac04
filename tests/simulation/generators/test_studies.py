from bridge.simulation.generators.studies import build_phased_study


def test_phase_lengths_determine_design():
    assert build_phased_study(((2, 3), (2, 3))).design == "AB"
    assert build_phased_study(((2, 3), (3, 3))).design == "multiple-baseline"
    assert build_phased_study(((1, 2, 1, 1),)).condition.tolist() == [0, 1, 1, 0, 1]
