"""Exports a model, serves it, requests a masked word over gRPC, and stops the server.

Usage: python examples/demo.py [MODEL]. The default model is BERT-Base.
"""

import json
import subprocess
import sys
import tempfile

from keras_bert import serving

DEFAULT_MODEL = "google-bert/bert-base-uncased"
TEXT = (
    "He glanced down at his gold [MASK] and realized he was already ten minutes late "
    "for the meeting."
)


def start_command(*arguments: str) -> subprocess.Popen:
    """Starts `keras-bert` with `arguments`. Its standard output is a pipe of JSON lines."""
    print("$ keras-bert", *arguments, flush=True)
    command = [sys.executable, "-m", "keras_bert", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def main(model: str = DEFAULT_MODEL) -> None:
    with tempfile.TemporaryDirectory() as export_directory:
        export_flags = [f"--model={model}", "--task=fill_mask", f"--output_dir={export_directory}"]
        with start_command("export", *export_flags) as exporter:
            exporter.communicate()
        if exporter.returncode:
            sys.exit("The export failed.")

        # With port 0 the server binds a free port, and prints its address once the model is loaded.
        with start_command("serve", f"--model_base_path={export_directory}", "--port=0") as server:
            try:
                if not (addresses := server.stdout.readline()):
                    sys.exit("The server did not start.")
                [record] = serving.Client(json.loads(addresses)["grpc"], "default").infer([TEXT])
            finally:
                server.terminate()

    print(f"\n{TEXT}")
    for prediction in record["masks"][0]:
        print(f"  {prediction['token']:<12} {prediction['score']:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
