# Bazel's built-in Python rules, which need no download. Third-party packages come from the first
# python3 on the path: `make bazel-test` arranges that. Each target depends only on later ones.

py_binary(
    name = "keras-bert",
    srcs = ["keras_bert/__main__.py"],
    main = "keras_bert/__main__.py",
    deps = [":commands"],
)

py_library(
    name = "commands",
    srcs = glob(["keras_bert/commands/**/*.py"]),
    deps = [":serving"],
)

# keras_bert/serving and keras_bert/export are links to the top-level directories.
py_library(
    name = "serving",
    srcs = glob(["keras_bert/serving/**/*.py"]),
    visibility = ["//visibility:public"],
    deps = [":export"],
)

py_library(
    name = "export",
    srcs = glob(["keras_bert/export/**/*.py"]),
    visibility = ["//visibility:public"],
    deps = [":library"],
)

py_library(
    name = "library",
    srcs = glob(
        ["keras_bert/**/*.py"],
        exclude = [
            "keras_bert/__main__.py",
            "keras_bert/commands/**",
            "keras_bert/export/**",
            "keras_bert/serving/**",
        ],
    ),
    data = glob(
        [
            "keras_bert/**/*.html",
            "keras_bert/**/*.json",
        ],
        allow_empty = True,
    ),
    visibility = ["//visibility:public"],
)

py_library(
    name = "tests",
    testonly = True,
    srcs = glob(["tests/**/*.py"]),
    # Tests read pytest's settings, their own data and the examples in the manual.
    data = glob(
        [
            "*.md",
            "docs/**",
            "examples/**",
            "pyproject.toml",
            "tests/**",
        ],
        allow_empty = True,
        exclude = ["**/*.pyc"],
    ),
    deps = [":keras-bert"],
)

# A target for each directory of tests: //:export_test, //:serving_test and so on.
[
    py_test(
        name = package + "_test",
        size = "large",
        srcs = ["tests/bazel_main.py"],
        args = ["tests/" + package],
        main = "tests/bazel_main.py",
        deps = [":tests"],
    )
    for package in [path.split("/")[1] for path in glob(["tests/*/__init__.py"])]
    if package != "project"  # It builds the package from a git checkout, which the sandbox lacks.
]
