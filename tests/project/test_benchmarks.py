"""Runs each benchmark script with `--quick`. The peers come from `make peers`."""

import re
import subprocess
import sys

import pytest

from tests.project import ROOT

pytestmark = pytest.mark.slow

# For each script, a pattern that matches the last result that it prints.
LAST_RESULTS = {
    "compress": r"^\| keras_bert:int8 \| default \| -?0\.\d+ \| [\d,.]+ \|",
    "defaults": r"^\| .*sst2_200 .* 0\.\d{3} \| 1 \|$",
    "early_exit": r"^\| keras_bert:int8 \| 1 \| 0\.\d+ \| [\d,.]+ \|",
    "end_to_end": r"^\| 200 \| \d+ \|$",
    "fairness": r"^\| embed \| padded \| REST \|.*\n\n.* ends the server in [\d.]+ s",
    "load": r"Answered in time.*\n.*\n(\|( [\d,.]+ \|){3}\n){4}",
    "multi_task": r"^\| google/.* \| [\d.]+x \|$",
    "retrieval": r"^\| 2,000 \| [\d.e-]+ \| 1 \|",
    "same_hyperparameters": r"^\| embed \| .* \| spearman( \| 0\.\d+){2} \|$",
    "scores": r'"job": "tiny_stsb".*"spearman": 0\.\d+',
    "training": r"^\| pretrain-tiny \| .* \| [\d.]+x \|$",
}


@pytest.fixture
def run_benchmark(data_dir, tmp_path):
    if not (ROOT / ".venv-peers").exists():
        pytest.skip("`make peers` has not installed the peers")

    def run_script(name, *flags):
        command = [sys.executable, ROOT / f"benchmarks/{name}.py", "--quick", *flags]
        command += [f"--data_dir={data_dir.resolve()}", f"--cache_dir={tmp_path}"]
        return subprocess.check_output(command, cwd=tmp_path, text=True, timeout=900)

    return run_script


@pytest.mark.parametrize("name", LAST_RESULTS)
def test_benchmark_prints_results(run_benchmark, name):
    assert re.search(LAST_RESULTS[name], run_benchmark(name), re.MULTILINE)


def test_inference_benchmark_runs_every_engine(run_benchmark):
    output = run_benchmark("inference", f"--baseline={ROOT}")
    cosines = dict(re.findall(r"^\| (\w+) \| int8 \| ([\d.]+) \|", output, re.MULTILINE))
    peers = {"pytorch", "onnxruntime", "openvino", "ctranslate2"}
    assert set(cosines) == {*peers, "keras_bert", "baseline"}
    assert min(map(float, cosines.values())) > 0.9


def test_chart_draws_saved_results(run_benchmark, tmp_path):
    run_benchmark("inference", "--engines=keras_bert:float32", "--workloads=arrival")
    run_benchmark("chart", f"--output_file={tmp_path}/speed.png")
    assert (tmp_path / "speed.png").read_bytes().startswith(b"\x89PNG")
