"""Runs the Dockerfile's commands on the host. The image itself is not built."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from keras_bert import serving
from tests.project import ROOT


def get_instructions(keyword):
    """Returns the arguments of each instruction named `keyword`."""
    lines = (ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines()
    return [line.removeprefix(f"{keyword} ") for line in lines if line.startswith(f"{keyword} ")]


def run_health_check(url):
    [instruction] = get_instructions("HEALTHCHECK")
    _, *arguments = json.loads(instruction.partition(" CMD ")[2])
    arguments = [argument.replace("8501", url.rpartition(":")[2]) for argument in arguments]
    return subprocess.run([sys.executable, *arguments], capture_output=True, timeout=60).returncode


def check_entrypoint(program, export_directory):
    """Runs ENTRYPOINT and CMD on free loopback ports, and checks the server's whole life cycle."""
    [entrypoint], [default_arguments] = get_instructions("ENTRYPOINT"), get_instructions("CMD")
    name, *arguments = json.loads(entrypoint) + json.loads(default_arguments)
    assert name == "keras-bert"
    arguments = [item.replace("/models/model", str(export_directory.parent)) for item in arguments]
    arguments = [item.replace("0.0.0.0", "127.0.0.1").replace("=8501", "=-1") for item in arguments]
    with subprocess.Popen([*program, *arguments, "--port=0"], stdout=subprocess.PIPE) as process:
        try:
            addresses = json.loads(process.stdout.readline())
            assert run_health_check(addresses["rest"]) == 0
            assert serving.Client(addresses["grpc"]).metadata.task == "embed"
        finally:
            process.terminate()
    assert process.returncode == 0
    assert run_health_check(addresses["rest"]) == 1


def test_image_uses_project_python_version():
    version = (ROOT / ".python-version").read_text().strip()
    assert get_instructions("FROM") == [f"python:{version}-slim"]


def test_image_runs_as_created_non_root_user():
    [user_id] = get_instructions("USER")
    assert int(user_id) > 0
    assert any(f"--uid {user_id} " in command for command in get_instructions("RUN"))


def test_build_context_includes_copied_paths():
    sources = {path for line in get_instructions("COPY") for path in line.split()[:-1]}
    patterns = (ROOT / ".dockerignore").read_text().split()
    assert sources == {pattern[1:] for pattern in patterns if pattern.startswith("!")}
    assert all((ROOT / path).exists() for path in sources)


@pytest.mark.integration
def test_entrypoint_passes_health_check(get_export_directory):
    check_entrypoint([sys.executable, "-m", "keras_bert"], get_export_directory("embed"))


@pytest.mark.slow
def test_build_commands_install_working_server(get_export_directory, tmp_path, monkeypatch):
    (source_directory := tmp_path / "source").mkdir()
    for path in {path for line in get_instructions("COPY") for path in line.split()[:-1]}:
        if (ROOT / path).is_dir():
            shutil.copytree(ROOT / path, source_directory / path, symlinks=True)
        else:
            shutil.copy(ROOT / path, source_directory)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "environment"], check=True)
    bin_directory = Path(tmp_path, "environment/bin")
    monkeypatch.setenv("PATH", f"{bin_directory}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    [install_command] = [line for line in get_instructions("RUN") if line.startswith("pip ")]
    subprocess.run(install_command, shell=True, cwd=source_directory, check=True)
    shutil.rmtree(source_directory)
    check_entrypoint([bin_directory / "keras-bert"], get_export_directory("embed"))
