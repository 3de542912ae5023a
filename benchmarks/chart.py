"""Draws docs/speed.png from the results that inference.py last saved."""

import json

import engines
import harness
from absl import flags
from inference import ACCURACY_CLASSES
from matplotlib import pyplot

MODELS = flags.DEFINE_list("models", [harness.BASE, harness.MINILM], "One row of panels each.")
OUTPUT_FILE = flags.DEFINE_string("output_file", str(harness.ROOT / "docs/speed.png"), "A PNG.")


def draw_panel(panel: pyplot.Axes, results: dict[str, dict[str, float]], min_cosine: float) -> None:
    """Draws a bar for the fastest precision of each engine that reaches `min_cosine`."""
    fastest = {
        name.split(":")[0]: name
        for name in sorted(results, key=lambda name: results[name]["arrival"])
        if results[name]["cosine"] >= min_cosine and not name.startswith(harness.BASELINE)
    }
    names = sorted(fastest.values(), key=lambda name: results[name]["arrival"])
    bars = panel.barh(
        [name.replace(":", " ") for name in names],
        [results[name]["arrival"] for name in names],
        color=["#d00000" if name.startswith(harness.OURS) else "#9aa0a6" for name in names],
    )
    panel.bar_label(bars, fmt="{:,.0f}", padding=3)
    panel.set_xticks([])
    panel.margins(x=0.12)
    panel.spines[["top", "right", "bottom"]].set_visible(False)


def main() -> None:
    shape = len(MODELS.value), len(ACCURACY_CLASSES)
    figure, grid = pyplot.subplots(*shape, figsize=(10, 4.6), layout="constrained", squeeze=False)
    for panels, model in zip(grid, MODELS.value, strict=True):
        results = json.loads((engines.get_model_cache(model, "embed") / "results.json").read_text())
        for panel, (name, min_cosine) in zip(panels, ACCURACY_CLASSES.items(), strict=True):
            draw_panel(panel, results, min_cosine)
            title = f"{model.rpartition('/')[2]}, {name} (cosine ≥ {min_cosine})"
            panel.set_title(title, loc="left", size=10)
    figure.suptitle("Texts per second, from raw text in arrival order")
    figure.savefig(OUTPUT_FILE.value, dpi=90)


if __name__ == "__main__":
    quick_output_file = harness.ROOT / ".cache/speed.png"
    harness.run_benchmark(main, models=[harness.TINY], output_file=str(quick_output_file))
