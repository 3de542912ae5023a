workspace(name = "keras_bert_tf")

# Bazel's own toolchain files load a few names from these repositories, and would download them
# for that. Stand-ins for those names keep the build offline.
[
    local_repository(
        name = name,
        path = ".bazel",
    )
    for name in [
        "bazel_skylib",
        "rules_cc",
        "rules_python",
    ]
]
