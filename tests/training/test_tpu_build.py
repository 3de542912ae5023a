"""Training in TensorFlow's TPU build, installed as docs/training.md says but without `libtpu`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests import tiny
from tests.project import ROOT
from tests.workflows import samples

pytestmark = pytest.mark.slow

NO_NETWORK = ["unshare", "--user", "--map-root-user", "--net"]
TRAIN_FILES = {
    "classify": ("train.csv", samples.format_csv(samples.EVAL_ROWS)),
    "tag": ("train.conll", samples.format_conll(samples.EVAL_ROWS)),
    "answer": ("train.json", samples.format_squad(samples.EVAL_ROWS)),
    "embed": ("pairs.csv", samples.format_csv(samples.EVAL_ROWS, "anchor,positive")),
}
TRAINING = "--num_train_steps=2 --train_batch_size=4 --precision=bfloat16"
PRETRAINING = f"pretrain {TRAINING} --input_file=corpus --max_seq_length=32"
TRAINING_COMMANDS = [
    f"{PRETRAINING} --model_size=tiny --eval_file=corpus.txt --max_eval_steps=1 --output_dir=bert",
    f"{PRETRAINING} --teacher=bert --optimizer=lamb --gradient_accumulation_steps=2 --output_dir=s",
    f"{PRETRAINING} --model_size=tiny --model_type=modernbert --output_dir=modernbert",
    *(
        f"finetune {TRAINING} --model=base --task={task} --train_file={name} --eval_file={name} "
        f"--output_dir={task}"
        for task, (name, _) in TRAIN_FILES.items()
    ),
]
COMMANDS = [
    "vocab --input_file=corpus.txt --output_file=vocab.txt --vocab_size=64",
    "prepare --input_file=corpus.txt --vocab_file=vocab.txt --output_dir=corpus",
    *TRAINING_COMMANDS,
    "predict --model=classify plum",
]


def install_tpu_build(directory):
    """Returns the interpreter of a new environment. `UV_PYTHON` can name a Python 3.12 or 3.13."""
    python = directory / "bin/python"
    target = f"--python={python}"
    for arguments in [
        ["venv", f"--python={os.environ.get('UV_PYTHON', '3.12')}", "--no-project", directory],
        ["pip", "install", target, "-r", ROOT / "pyproject.toml", "tensorflow==2.20.*"],
        ["pip", "uninstall", target, "tensorflow"],
        ["pip", "install", target, "--no-deps", "tensorflow-tpu==2.20.0"],
    ]:
        subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)
    return python


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """The report and the log of all commands, followed by one that asks for a TPU."""
    directory = tmp_path_factory.mktemp("tpu_build")
    tiny.write_model(directory / "base", perturb_weights=False)
    (directory / "corpus.txt").write_text("\n\n".join(text for text, _ in samples.TRAIN_ROWS))
    for name, content in TRAIN_FILES.values():
        (directory / name).write_text(content)
    commands = [*COMMANDS, f"{PRETRAINING} --model_size=tiny --strategy=tpu --output_dir=tpu"]
    process = subprocess.run(
        [
            *NO_NETWORK,
            install_tpu_build(directory / "environment"),
            Path(__file__).with_name("tpu_build_check.py"),
            json.dumps([command.split() for command in commands]),
        ],
        cwd=directory,
        env=os.environ | {"PYTHONPATH": str(ROOT), "TPU_SKIP_MDS_QUERY": "1"},
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert process.returncode == 0, process.stderr[-4000:]
    return json.loads(process.stdout.splitlines()[-1]), process.stderr


def test_commands_run_without_xla_for_host(result):
    report, log = result
    assert (report["version"], report["statuses"][:-1]) == ("2.20.0", [0] * len(COMMANDS)), log


def test_every_op_of_each_step_has_tpu_kernel(result):
    report, _ = result
    assert report["step_count"] > len(TRAINING_COMMANDS)
    assert not report["accepts_string_op"]
    assert report["unsupported_ops"] == []


def test_missing_tpu_is_reported_in_one_line(result):
    report, log = result
    assert report["statuses"][-1] == 1
    assert "keras-bert pretrain: Cannot use the TPU 'local'" in log
