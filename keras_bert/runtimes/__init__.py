"""The ways to run a `LayerStack`, and the conversion of its graph for each."""
