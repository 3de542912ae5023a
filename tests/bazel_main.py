"""The entry point of Bazel's test targets: pytest, on the directory that the target names."""

import sys

import pytest

if __name__ == "__main__":
    sys.exit(pytest.main(["-p", "no:cacheprovider", *sys.argv[1:]]))
