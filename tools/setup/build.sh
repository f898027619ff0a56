#!/usr/bin/env bash
# Builds the programs and libraries into build/, after installing the packages that they need.
# Arguments go to CMake.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tools/setup/packages.sh

install_build_packages
cmake -S . -B build --log-level=WARNING "$@" >&2
cmake --build build --parallel "$(nproc)" \
  --target heddle_cli heddle_run heddle-denoise heddle-lenet heddle_shared heddle_runtime_shared >&2
