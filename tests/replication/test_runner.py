import pytest

from bridge.errors import InputError
from bridge.replication.paper import load_paper
from bridge.replication.runner import build_config

PAPER_NAMES = ["natesan2021", "baek2020"]


def count_fits(study):
    return len(study.conditions) * study.replications * len(study.models)


def test_default_study_sizes_equal_published_sizes():
    natesan, baek = (
        build_config(p, None, None, "native", None) for p in map(load_paper, PAPER_NAMES)
    )
    assert count_fits(natesan.main_study) == 768 * 100 * 4
    assert count_fits(baek.main_study) == 24 * 1000 * 2
    assert count_fits(baek.studies["follow_up"]) == 8 * 1000


@pytest.mark.parametrize("paper", list(map(load_paper, PAPER_NAMES)), ids=PAPER_NAMES)
def test_variant_shares_grid_and_applies_user_options(paper):
    config = build_config(paper, 30, 0, "jags", 7)
    for stems in paper.variants.values():
        for original, name in stems.items():
            study, other = config.studies[original], config.studies[name]
            assert (other.factors, other.labels) == (study.factors, study.labels)
            assert (other.seed, other.engine) == (7, "jags")
            assert 1 <= other.replications < study.replications == 30


@pytest.mark.parametrize(
    ("replications", "cross_check", "message"),
    [(0, 0, "replications=0"), (2.5, 0, "replications=2.5"), (2, 49, "from 0 to 48")],
)
def test_invalid_sizes_are_rejected(replications, cross_check, message):
    with pytest.raises(InputError, match=message):
        build_config(load_paper("baek2020"), replications, cross_check, "native", None)
