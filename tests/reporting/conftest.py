import base64
import re
from html.parser import HTMLParser
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

from bridge.data.study import Study
from bridge.engines.interface import SamplerConfig
from bridge.engines.registry import NATIVE
from bridge.models.model import build_model
from bridge.models.parameters import derive_parameters, list_headline_names
from bridge.models.spec import ModelSpec
from bridge.posterior.draws import Draws
from bridge.reporting.fit_page import FitReport
from bridge.results.run import Run


@pytest.fixture(scope="session")
def make_study():
    """Build a study from each case's conditions, a letter a session; a space skips one."""

    def make(patterns, design="AB", effect=10.0, seed=0, **fields):
        rows = [
            (j, t + 1, ord(letter) - ord("A"))
            for j, pattern in enumerate(patterns)
            for t, letter in enumerate(pattern)
            if letter != " "
        ]
        case, session, condition = np.array(rows).T
        values = {
            "cases": tuple(f"Case {j + 1}" for j in range(len(patterns))),
            "conditions": tuple("ABCDEFGH"[: condition.max() + 1]),
            "outcome": 50 + effect * condition + np.random.default_rng(seed).normal(size=len(rows)),
        }
        return Study(
            case=case, session=1.0 * session, condition=condition, design=design, **values | fields
        )

    return make


@pytest.fixture(scope="session")
def make_report():
    def make(study, name, samples=1500, **options):
        model = build_model(study, ModelSpec(name, **options))
        with NATIVE.start_chains(model, SamplerConfig(1, adapt=100, burn_in=200)) as chains:
            nodes = chains.draw_samples(samples)
        draws = Draws.from_mapping(derive_parameters(model, nodes))
        return FitReport(
            Run.from_draws(draws, list_headline_names(model, draws.names)), model, nodes
        )

    return make


@pytest.fixture(scope="session")
def parse_page():
    """Parse a page into its tags, links and text, and the text of each figure."""

    def read(html):
        page = SimpleNamespace(tags=set(), links=[], text="")

        class Reader(HTMLParser):
            def handle_starttag(self, tag, attributes):
                page.tags.add(tag)
                page.links += [value for name, value in attributes if name in ("src", "href")]

            def handle_data(self, data):
                page.text += data

        Reader().feed(html)
        page.text = re.sub(r"\s+", " ", page.text)
        images = [link.partition("base64,")[2] for link in page.links if "base64," in link]
        roots = [ElementTree.fromstring(base64.b64decode(image)) for image in images]
        page.figures = [[e.text for e in r.iter() if e.tag.endswith("}text")] for r in roots]
        return page

    return read
