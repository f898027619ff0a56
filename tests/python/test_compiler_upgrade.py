"""The cache follows the library that compiles."""

import json
import os
import re
import shutil

from cli_support import LENET


def test_another_llvm_compiles_afresh_and_a_removed_one_is_not_missed(heddle):
    cache, copy = heddle.folder / "cache", heddle.folder / "libLLVM.so"

    def kernels_compiled(**variables):
        flags = ["--device", "cpu", "--runs=1", "--json"]
        done = heddle("bench", LENET, *flags, HEDDLE_CACHE_DIR=str(cache), **variables)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["kernels_compiled"]

    kernels = kernels_compiled()
    assert kernels and not kernels_compiled()
    notes = b"\0".join(note.read_bytes()[32:-56] for note in cache.rglob("*.hdnote"))
    shutil.copyfile(re.search(rb"/[^\0]*LLVM[^\0]*", notes)[0], copy)
    assert kernels_compiled(HEDDLE_LLVM_LIBRARY=str(copy)) == kernels
    os.utime(copy, (1, 1))
    assert kernels_compiled(HEDDLE_LLVM_LIBRARY=str(copy)) == kernels
    copy.unlink()
    assert not kernels_compiled(HEDDLE_LLVM_LIBRARY=str(copy))
