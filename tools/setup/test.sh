#!/usr/bin/env bash
# Runs all tests, after installing and building what they need. Arguments go to CMake.
# BUILD names another build folder than build/.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tools/setup/packages.sh
build=$(realpath -m "${BUILD:-build}")

install_build_packages
install_test_packages
install_python_packages tests/python/requirements.txt

cmake -S . -B "$build" --log-level=WARNING -DHEDDLE_TESTS=ON "$@"
cmake --build "$build" --parallel "$(nproc)"

status=0
(cd "$build" && ctest --parallel "$(nproc)" --output-on-failure --no-tests=error) || status=1
HEDDLE=$build/bin/heddle .venv/bin/python -m pytest --quiet --numprocesses auto --maxprocesses 8 || status=1
exit $status
