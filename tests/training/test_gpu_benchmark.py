"""Runs each section of benchmarks/gpu.py with a tiny model, on any machine."""

import json
import subprocess
import sys

import pytest

from tests.project import ROOT

pytestmark = pytest.mark.slow


def run_section(section, *flags):
    command = [sys.executable, ROOT / "benchmarks/gpu.py", "--quick", f"--sections={section}"]
    process = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=600)
    results = {line["engine"]: line for line in map(json.loads, process.stdout.splitlines())}
    assert process.returncode == any("error" in result for result in results.values())
    return results


@pytest.mark.parametrize("section", ["pretrain_128", "finetune", "inference"])
def test_section_times_both_engines(section):
    results = run_section(section)
    assert all(results[engine]["tokens_per_second"] > 0 for engine in ("keras_bert", "pytorch"))


def test_parity_section_matches_transformers():
    result = run_section("parity")["pytorch"]
    assert max(result["max_error_infer"], result["max_error_export"]) < 1e-4


def test_resume_section_ends_with_equal_weights():
    assert run_section("resume")["keras_bert"]["max_weight_difference"] < 1e-6


def test_input_section_runs_variant():
    result = run_section("input", "--variant=row_length=64")["keras_bert row_length=64"]
    assert result["tokens_per_second, whole words, 1 cores"] > 0


def test_section_reports_timeout():
    assert run_section("finetune", "--section_timeout=0.1")["pytorch"]["error"] == "timeout"
