"""Rerun a published simulation study, and compare its numbers and claims with ours."""
