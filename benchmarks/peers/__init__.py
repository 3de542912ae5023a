"""The engines that keras_bert is compared with. They run in the environment `.venv-peers`."""
