"""Structured pruning: removes heads, neurons and sublayers, and refits the remaining weights.

`statistics` runs the model once, `ranking` orders each sublayer's units, `allocation` divides a
time budget among the sublayers, and `refit` solves the smaller layers' weights. `Pruner` runs them.
"""
