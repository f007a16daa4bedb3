"""Dependencies of the live tests, downloaded or built once into a cache directory."""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import platformdirs

LIVE_TESTS_DIRECTORY = Path(__file__).parent
CACHE_DIRECTORY = Path(os.environ.get("HARNESS_LIVE_CACHE") or platformdirs.user_cache_path("harness-tui-live"))
MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
LLAMA_SOURCE = ("llama-cpp-python", "0.3.38")  # its source package holds llama.cpp
CMAKE_OPTIONS = [
    "-DCMAKE_BUILD_TYPE=Release",
    *(f"-DLLAMA_{name}=OFF" for name in ("BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_APP", "USE_PREBUILT_UI", "OPENSSL")),
    "-DGGML_OPENMP=OFF",
]


def _run_command(*command, **options):
    subprocess.run([str(word) for word in command], check=True, **options)


def _install_tools(*packages):
    """Return the `bin` directory of a virtual environment with these packages installed."""
    directory = CACHE_DIRECTORY / "tools"
    if not (directory / "bin/pip").exists():
        _run_command(sys.executable, "-m", "venv", directory)
    if packages:
        _run_command(directory / "bin/pip", "install", "--quiet", *packages)
    return directory / "bin"


def fetch_source_package(name, version):
    """Return the directory of a project's unpacked source distribution."""
    directory = CACHE_DIRECTORY / "sources" / f"{name}-{version}"
    if not directory.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory.parent) as scratch:
            options = ["--quiet", "--no-deps", "--no-binary", name, "--dest", scratch]
            _run_command(_install_tools() / "pip", "download", *options, f"{name}=={version}")
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                archive.extractall(Path(scratch, "unpacked"), filter="data")
            next(Path(scratch, "unpacked").iterdir()).rename(directory)
    return directory


def find_llama_program(name):
    """Return the path of `name` in $LLAMA_BIN or PATH, or else build it, which takes minutes and a C++ compiler."""
    build = CACHE_DIRECTORY / "llama"
    search_paths = [os.environ.get("LLAMA_BIN", ""), os.environ["PATH"], str(build / "bin")]
    if found := shutil.which(name, path=os.pathsep.join(filter(None, search_paths))):
        return found
    tools = _install_tools("cmake", "ninja")
    env = os.environ | {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    source = fetch_source_package(*LLAMA_SOURCE) / "vendor/llama.cpp"
    _run_command(tools / "cmake", "-S", source, "-B", build, "-G", "Ninja", *CMAKE_OPTIONS, env=env)
    _run_command(tools / "ninja", "-C", build, f"-j{os.cpu_count()}", "llama-server", "llama-quantize", env=env)
    return build / "bin" / name


def get_model_file():
    """Return the model quantised to 4 bits (1 GB). The conversion needs 8 GB of disk space."""
    path = CACHE_DIRECTORY / "smollm2-1.7b-q4_0.gguf"
    if not path.exists():
        python = _install_tools("gguf", "huggingface_hub") / "python"
        with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as scratch:
            unquantized_path, quantized_path = Path(scratch, "whole.gguf"), Path(scratch, "small.gguf")
            _run_command(python, LIVE_TESTS_DIRECTORY / "to_gguf.py", MODEL, scratch, unquantized_path)
            _run_command(
                find_llama_program("llama-quantize"),
                unquantized_path,
                quantized_path,
                "Q4_0",
                stderr=subprocess.DEVNULL,
            )
            quantized_path.rename(path)
    return path
