"""Readers of the draws and summary tables that other programs write."""
