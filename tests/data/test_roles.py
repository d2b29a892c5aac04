import pytest

from bridge import read_study


@pytest.mark.parametrize(
    "header",
    ["Fall;Sitzung;Phase;Wert", "Participante;Sesión;Fase;Puntos", "Sujet;Séance;Phase;Résultat"],
)
def test_translated_headings_are_recognised(tidy, assert_tidy, read_csv_text, header):
    assert_tidy(
        read_csv_text(
            tidy.to_csv(sep=";", decimal=",", index=False, header=header.split(";")), "cp1252"
        )
    )


def test_row_index_is_not_an_outcome(tidy, assert_tidy, read_csv_text):
    assert_tidy(read_csv_text(tidy.rename(columns={"outcome": "falls"}).to_csv()))


def test_boolean_criterion_column_is_ignored(tidy, assert_tidy):
    assert_tidy(read_study(tidy.assign(criterion=tidy.session % 2)))
