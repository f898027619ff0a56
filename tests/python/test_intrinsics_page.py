"""docs/intrinsics.md lists what the source declares, and its example works."""

import re
import shlex

from support import ROOT

PAGE = (ROOT / "docs/intrinsics.md").read_text()


def test_the_tables_are_whole():
    intrinsics = re.findall(
        r'^    \{"(\w+)", HD_HAS', (ROOT / "compiler/ir/intrinsics.c").read_text(), re.MULTILINE
    )
    capabilities = re.findall(r'"(has_\w+)"', (ROOT / "runtime/capabilities.h").read_text())
    rows = re.findall(r"^\| `([a-z]\w+)` \|", PAGE, re.MULTILINE)
    assert intrinsics and capabilities
    assert sorted(rows) == sorted(intrinsics + capabilities)


def test_the_example_uses_its_intrinsic(heddle):
    op, schedule, net, command = re.findall(r"^```\w*\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)[:4]
    files = {"product.op": op, "product.sched": schedule, "product.net": net}
    for name, text in files.items():
        (heddle.folder / name).write_text(text)
    done = heddle(*(heddle.folder / word if word in files else word for word in shlex.split(command)[1:]))
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("+= vpmaddwd(i16 {") == 4
