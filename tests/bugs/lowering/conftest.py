import pytest


@pytest.fixture(params=["jags", "native"])
def engine(request):
    """Sample each lowered model through both back ends."""
    return request.param
