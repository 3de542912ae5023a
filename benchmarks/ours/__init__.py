"""keras_bert's side of the benchmarks. It uses only public interfaces, as `--baseline` requires."""
