"""The manual's links and examples. `sh` and `python` blocks run; `shell` blocks are only parsed."""

import ast
import contextlib
import importlib
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from absl import flags

from keras_bert import commands
from tests.project import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A Hugging Face name other than those of BERT-Tiny and the six-layer MiniLMs.
LARGE_MODEL = re.compile(
    r"\b(google-bert|distilbert|dslim|FacebookAI|answerdotai|intfloat|sentence-transformers)/"
    r"(?!all-MiniLM-L6)"
)


def read_blocks(page, languages):
    """Returns the `(language, code)` of each fenced block, with continued shell lines joined."""
    text = page.read_text().replace("\\\n", "")
    return re.findall(rf"^```({languages})\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def for_each_page(languages=""):
    pages = [page for page in PAGES if not languages or read_blocks(page, languages)]
    # Pages that start a server use the same ports, so they share one pytest-xdist worker.
    groups = ("server" if "&\n" in page.read_text() else page.name for page in pages)
    parameters = [
        pytest.param(page, id=page.name, marks=pytest.mark.xdist_group(group))
        for page, group in zip(pages, groups, strict=True)
    ]
    return pytest.mark.parametrize("page", parameters)


def stop_process_group(group_id, timeout=30):
    """Sends SIGTERM, and waits until the processes have exited and released their ports."""
    deadline = time.monotonic() + timeout
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group_id, signal.SIGTERM)
        while time.monotonic() < deadline:
            time.sleep(0.1)
            os.killpg(group_id, 0)


def find_outputs(language, code):
    """Returns the paths that a shell statement writes, or the variables that Python code sets."""
    if language == "sh":
        return set(re.findall(r"(?:--(?:output_dir|output_file|index_dir)=|> )(\S+)", code))
    names = (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def select_small_statements(blocks):
    """Yields the statements that use neither a large model nor the result of an omitted one."""
    missing_outputs = set()
    for language, code in blocks:
        if language == "python":
            statements = map(ast.unparse, ast.parse(code).body)
        else:
            statements = [code] if "&\n" in code or "<<" in code else code.splitlines()
        for statement in statements:
            outputs = find_outputs(language, statement)
            inputs = set(re.findall(r"\w+", statement) + re.findall(r"[\w./-]+", statement))
            if "--index_dir" in statement and "keras-bert index" not in statement:
                outputs = set()
            if LARGE_MODEL.search(statement) or (inputs - outputs) & missing_outputs:
                missing_outputs |= outputs
            else:
                missing_outputs -= outputs
                yield language, statement


def run_command_in_process(line):
    """Runs `line` if it is a `keras-bert` command that needs no shell, and returns whether it ran.

    That saves importing TensorFlow for each command.
    """
    command, output_path = re.fullmatch(r"(.*?)(?: > ([\w./-]+))?", line).groups()
    needs_shell = re.search(r"[|<>&$]|--num_cpu_devices", re.sub(r'"[^"]*"', "", command))
    if needs_shell or not command.startswith("keras-bert "):
        return False
    with contextlib.ExitStack() as stack:
        if output_path:
            output_file = stack.enter_context(open(output_path, "w", encoding="utf-8"))
            stack.enter_context(contextlib.redirect_stdout(output_file))
        assert commands.main(shlex.split(command, comments=True)[1:]) == 0, line
    return True


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    """Runs code in an empty directory that has `examples/`. Background jobs end with the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    Path("examples").symlink_to(ROOT / "examples")
    namespace = {}
    with contextlib.ExitStack() as background_jobs:

        def run_code(language, code):
            if language == "python":
                exec(code, namespace)
                return
            shell = subprocess.Popen(["bash", "-exc", code], start_new_session=True)
            if "&\n" in code:
                background_jobs.callback(stop_process_group, shell.pid)
            assert shell.wait() == 0

        yield run_code


@for_each_page()
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


@for_each_page("sh|shell")
def test_commands_accept_documented_flags(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for _, code in read_blocks(page, "sh|shell"):
        for name, arguments in re.findall(r"^keras-bert (\w+) (.*)", code, re.MULTILINE):
            options = flags.FlagValues()
            options.set_gnu_getopt()
            importlib.import_module(f"keras_bert.commands.{name}").define_flags(options)
            options([name, *shlex.split(arguments)], known_only="--runner" in arguments)


def test_small_statements_exclude_dependents_of_large_model():
    blocks = [
        ("sh", "keras-bert export --model=dslim/bert-base-NER --output_dir=out/ner\nls examples\n"),
        ("python", "model = load('out/ner')\nprint(model)\nmodel = 1\nprint(model)\n"),
    ]
    expected = [("sh", "ls examples"), ("python", "model = 1"), ("python", "print(model)")]
    assert list(select_small_statements(blocks)) == expected


@pytest.mark.integration
@for_each_page("sh|python")
def test_small_examples_run(page, run_example):
    for language, code in select_small_statements(read_blocks(page, "sh|python")):
        if language == "python" or "<<" in code:
            run_example(language, code)
            continue
        for line in code.splitlines():
            if not run_command_in_process(line):
                run_example(language, f"{line}\n")


@pytest.mark.slow
@for_each_page("sh|python")
def test_all_examples_run(page, run_example):
    for language, code in read_blocks(page, "sh|python"):
        run_example(language, code)
