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
# CTest counts programs, and says nothing of the tests in them that were skipped.
awk '/^\[  SKIPPED \] [0-9]+ test/ { skipped += $4 } /^compile-only/ { compiled++ }
  END { printf "C tests skipped: %d, of which compile-only: %d\n", skipped, compiled }' "$build/Testing/Temporary/LastTest.log"
export HEDDLE=$build/bin/heddle
pytest=(.venv/bin/python -m pytest --quiet --numprocesses auto --maxprocesses 8)
# Python can import a sanitized extension only if it starts with the sanitizer's library. It never frees everything.
if preload=$(ldd "$HEDDLE" | grep -o '/[^ ]*libasan[^ ]*'); then
  "${pytest[@]}" --ignore tests/python/package || status=1
  LD_PRELOAD="$preload libstdc++.so.6" ASAN_OPTIONS=${ASAN_OPTIONS-}:detect_leaks=0 \
    "${pytest[@]}" tests/python/package -k 'not _ray' || status=1
else
  "${pytest[@]}" || status=1
fi
exit $status
