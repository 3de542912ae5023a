"""Checks TF Serving's requirements for a SavedModel: python -m tests.export.contract DIR...

It needs TensorFlow, tensorflow-text and tensorflow-serving-api and nothing of keras_bert, so it
also runs in an environment with the server's own TensorFlow version.
"""
