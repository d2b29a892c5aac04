"""Samplers for the normal models that use their structure. See docs/native-engine.md."""
