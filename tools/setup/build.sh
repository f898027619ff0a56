#!/usr/bin/env bash
# Builds build/bin/heddle, after installing the packages that it needs. Arguments go to CMake.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tools/setup/packages.sh

install_build_packages
cmake -S . -B build --log-level=WARNING "$@" >&2
cmake --build build --parallel "$(nproc)" --target heddle_cli >&2
