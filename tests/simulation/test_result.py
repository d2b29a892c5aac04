from bridge.simulation.runner import run_simulation


def test_report_has_cumulative_curves_for_vector_parameters(build_definition, workers, tmp_path):
    constants = {"baseline": 4, "treatment": 4, "cases": 2}
    study = build_definition(
        parameters=["sigma[*]"], factors={}, constants=constants, models=["io"]
    )
    run_simulation(study, tmp_path, workers, writes_summaries=True)
    assert "Are there enough replications?" in (tmp_path / "report.html").read_text("utf-8")
