"""The masked language model, and its pretraining."""
