import numpy as np
import pytest

from bridge.errors import InputError


def test_transformed_data_are_observed(sample_draws, assert_mean_close):
    body = """for (i in 1:n2) { z[i] <- sqrt(w[i]) w[i] <- y[i] * k z[i] ~ dnorm(mu, 1) }
              k <- 4 n2 <- n * 2 mu ~ dflat()"""
    assert_mean_close(sample_draws(body, {"y": [1, 4], "n": 1})["mu"], 3)


def test_partly_transformed_array_keeps_unknown_elements(sample_draws, assert_mean_close):
    body = "z[1] <- log(y) for (i in 1:3) { z[i] ~ dnorm(mu, 1) } mu ~ dnorm(0, 1)"
    draws = sample_draws(body, {"y": np.exp(4)}, monitors=["mu", "z"])
    assert_mean_close(draws["mu"], 2)
    assert_mean_close(draws["z[3]"], 2)


def test_binomial_size_can_depend_on_its_count(sample_draws, assert_mean_close):
    draws = sample_draws("y ~ dbin(p, n) n <- x + y p ~ dbeta(1, 1)", {"x": 5, "y": 3})
    assert_mean_close(draws["p"], 0.4)


def test_corner_constraint_is_not_rewritten(build_job):
    assert build_job("a[1] <- 0 for (k in 2:3) { a[k] ~ dnorm(0, 1) }").translation.rewrites == ()


def test_redefining_unknown_node_is_rejected(build_job):
    with pytest.raises(InputError, match="line 2: z is defined with <- here and with ~ at line 3"):
        build_job("z <- 2 * u\nz ~ dnorm(0, 1)\nu ~ dnorm(0, 1)")


def test_loop_limit_can_be_computed_constant(sample_draws, assert_mean_close):
    body = """for (g in 1:2) { last[g] <- n * g for (i in 1:last[g]) { y[g, i] ~ dnorm(mu, 1) } }
              n <- 1 mu ~ dflat()"""
    assert_mean_close(sample_draws(body, {"y": [[1, 99], [2, 6]]})["mu"], 3)
