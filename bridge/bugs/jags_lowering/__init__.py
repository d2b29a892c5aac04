"""The JAGS back end: from the dialect-free model to JAGS code."""
