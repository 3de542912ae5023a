"""Writes `embedder_run/`: an unfinished run of 0.2.0 that later releases would not start so.

Its model has prompts, its file has several negatives, and it accumulates gradients. Run it as
`write_format_v2.py` describes, in a checkout of that release.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import write_format_v1 as common
import write_format_v2

COMMAND = (
    f"finetune --model=embedder --train_file=rows.csv {common.TRAINING} "
    "--gradient_accumulation_steps=2 --xla=false"
)


def main(output_directory):
    os.makedirs(output_directory)
    os.chdir(output_directory)
    shutil.copytree(Path(__file__).parent / "format_v2/embedder", "embedder")
    words = [*common.WORDS] * 2
    rows = [",".join(f"{word} {words[i]}" for word in words[i - 4 : i]) for i in range(4, 12)]
    Path("rows.csv").write_text("\n".join(["anchor,positive,negative,negative_2", *rows, ""]))
    write_format_v2.COMMANDS["run"] = COMMAND
    expected = write_format_v2.write_interrupted_run("run") | {"texts": common.TEXTS}
    Path("expected.json").write_text(json.dumps(expected) + "\n")
    shutil.rmtree("embedder")
    shutil.rmtree(f"run/checkpoints/model-{common.INTERRUPTED_STEP}")  # Resuming does not read it.


if __name__ == "__main__":
    main(sys.argv[1])
