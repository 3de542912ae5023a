"""Packaging: the lock file, the wheel, and installation into an empty environment."""

import filecmp
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from pathlib import Path

import pytest
import transformers
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import keras_bert
from tests.project import ROOT

TINY_MODEL = "google/bert_uncased_L-2_H-128_A-2"
INSTALLED_NAMES = {
    "keras_bert": "keras_bert",
    "export": "keras_bert/export",
    "serving": "keras_bert/serving",
}


def run_uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository with a copy of the working tree, so that builds leave no file in it."""
    directory = tmp_path_factory.mktemp("clone") / "project"
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "bazel-*", "build", "tests")
    shutil.copytree(ROOT, directory, symlinks=True, ignore=ignored)
    script = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm copy"
    subprocess.run(script, shell=True, cwd=directory, check=True)
    return directory


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("wheel")
    run_uv("build", "--wheel", f"--python={sys.executable}", "-o", output_directory, repository)
    [path] = output_directory.glob("*.whl")
    return path


def copy_bytecode(environment_directory):
    """Copies the bytecode of each installed module that is identical in `environment_directory`.

    Compiling TensorFlow and Keras again would take longer than the rest of the test.
    """
    source_root = Path(sysconfig.get_path("purelib"))
    [target_root] = environment_directory.glob("lib/python*/site-packages")
    for bytecode_path in source_root.rglob("__pycache__/*.pyc"):
        source = bytecode_path.parent.with_name(f"{bytecode_path.name.partition('.')[0]}.py")
        target = target_root / source.relative_to(source_root)
        if source.exists() and target.exists() and filecmp.cmp(source, target):
            shutil.copystat(source, target)  # Bytecode is valid for one modification time.
            (target.parent / "__pycache__").mkdir(exist_ok=True)
            shutil.copy(bytecode_path, target.parent / "__pycache__")


def check_clean_install(requirement, directory):
    """Installs `requirement` with no extra and no lock, then exports, serves and calls gRPC."""
    python = directory / "environment/bin/python"
    run_uv("venv", f"--python={sys.executable}", directory / "environment")
    run_uv("pip", "install", f"--python={python}", requirement)
    copy_bytecode(directory / "environment")
    demo = shutil.copy(ROOT / "examples/demo.py", directory)
    excluded = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    environment = {name: value for name, value in os.environ.items() if name not in excluded}
    options = {"cwd": directory, "env": environment, "text": True, "timeout": 600}

    version = subprocess.check_output([python.with_name("keras-bert"), "--version"], **options)
    assert keras_bert.__version__ in version
    output = subprocess.check_output([python, demo, TINY_MODEL], **options)
    text, *predictions = output.rpartition("\n\n")[2].splitlines()
    actual = {token: float(score) for token, score in map(str.split, predictions)}
    pipeline = transformers.pipeline(
        "fill-mask",
        transformers.BertForMaskedLM.from_pretrained(TINY_MODEL),
        tokenizer=transformers.BertTokenizer.from_pretrained(TINY_MODEL),
    )
    expected = {item["token_str"]: item["score"] for item in pipeline(text)}
    assert actual == pytest.approx(expected, abs=2e-3)


def test_lock_file_holds_only_exact_versions():
    lines = (ROOT / "requirements.lock").read_text().splitlines()
    assert [line for line in lines if not re.fullmatch(r"#[^/]*|[\w.-]+==[\w.]+", line)] == []


def test_lock_file_satisfies_every_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    pins = dict(re.findall(r"(.+)==(.+)", (ROOT / "requirements.lock").read_text()))
    unsatisfied = [
        str(requirement)
        for requirement in map(
            Requirement, project["dependencies"] + extras["search"] + extras["dev"]
        )
        if (name := canonicalize_name(requirement.name)) != project["name"]
        and not (name in pins and pins[name] in requirement.specifier)
    ]
    assert unsatisfied == [], "run `make lock`"


def test_wheel_holds_every_file_under_one_top_level_name(repository, wheel):
    actual = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    expected = {
        f"{installed_name}/{path.relative_to(repository / source)}"
        for source, installed_name in INSTALLED_NAMES.items()
        for path in (repository / source).rglob("*")
        if path.is_file()
    }
    assert actual == expected


def test_wheel_has_package_version(wheel):
    assert wheel.name.split("-")[1] == keras_bert.__version__


@pytest.mark.integration
def test_wheel_serves_from_empty_environment(wheel, tmp_path):
    check_clean_install(wheel, tmp_path)


@pytest.mark.slow
def test_git_url_serves_from_empty_environment(repository, tmp_path):
    check_clean_install(f"git+file://{repository}", tmp_path)
