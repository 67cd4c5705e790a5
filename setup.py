"""Build the Cython modules. Metadata is in pyproject.toml."""

import os
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

DEBUG = bool(os.environ.get("CCVNN_DEBUG"))
TARGET = sysconfig.get_platform().rpartition("-")[2]  # not this machine, in a cross-build

# Loops over maths vectorise once errno and traps are out of the way. Never add -ffast-math.
KERNEL_FLAGS = [
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-wrapv",
    "-fno-strict-aliasing",
    "-ffp-contract=fast",
]
# Forced inlining is what specialises the loops. Under sanitizers it would take minutes to compile.
INLINING = [] if DEBUG else ["-DCYTHON_INLINE=inline __attribute__((always_inline))"]
KERNEL_FLAGS += ["-O1" if DEBUG else "-O3", *INLINING]
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mprefer-vector-width=512"]
if TARGET == "universal2":  # one macOS binary for both processors
    AVX2, AVX512 = ([y for x in flags for y in ("-Xarch_x86_64", x)] for flags in (AVX2, AVX512))
FLAGS = {
    "_baseline": KERNEL_FLAGS,
    "_avx2": KERNEL_FLAGS + AVX2,
    "_avx512": KERNEL_FLAGS + AVX512,
    "_interpreter": ["-O2", *INLINING],
    "_palettes": [*KERNEL_FLAGS, "-funroll-loops"],
    "_rowwise": KERNEL_FLAGS,
}
LEFT_OUT = () if TARGET in ("x86_64", "universal2") else ("_avx2", "_avx512")

extensions = [
    Extension(
        ".".join(path.with_suffix("").parts),
        [str(path)],
        include_dirs=[numpy.get_include()],
        define_macros=[
            (name, "NPY_2_0_API_VERSION")
            for name in ("NPY_NO_DEPRECATED_API", "NPY_TARGET_VERSION")
        ],
        extra_compile_args=[*FLAGS.get(path.stem, ["-O2"]), "-g" if DEBUG else "-g0"],
    )
    for path in sorted(Path("ccvnn").rglob("*.pyx"))
    if path.stem not in LEFT_OUT
]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build/debug" if DEBUG else "build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": DEBUG,
            "initializedcheck": DEBUG,
            "wraparound": False,
            "cdivision": True,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
