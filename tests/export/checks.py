"""Checks that exports would run on a stock TF Serving 2.22, without the server's binary."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def find_violations(version_directories, tolerance=1e-5):
    """Returns the violations of each export, checked in one new process.

    `tolerance` is how far a row's numbers may move with the rest of its batch.
    """
    paths = [str(Path(directory).absolute()) for directory in version_directories]
    command = [sys.executable, "-m", "tests.export.contract", f"--tolerance={tolerance}", *paths]
    checker = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checker.stdout, f"the checker crashed:\n{checker.stderr}"
    violations = json.loads(checker.stdout)
    return [violations[path] for path in paths]


def check_export(*version_directories, tolerance=1e-5):
    """Fails with every violation of the given version directories."""
    results = zip(version_directories, find_violations(version_directories, tolerance), strict=True)
    report = [
        f"{directory}: {violation}" for directory, violations in results for violation in violations
    ]
    assert not report, "\n".join(report)
