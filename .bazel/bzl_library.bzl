"""Stands in for bazel_skylib."""

def bzl_library(**_):
    """The real rule lists .bzl files for documentation tools; no build here needs that."""
