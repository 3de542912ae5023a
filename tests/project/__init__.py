"""Tests of the repository as a whole: packaging, import order, the manual and the benchmarks."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
