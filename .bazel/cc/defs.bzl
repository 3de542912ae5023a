"""Stands in for rules_cc with the rules that Bazel has built in."""

cc_library = native.cc_library
cc_toolchain = native.cc_toolchain
cc_toolchain_suite = native.cc_toolchain_suite
