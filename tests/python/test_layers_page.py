"""docs/layers.md is what `heddle layers` prints."""

from support import ROOT


def test_the_page_is_current(heddle):
    done = heddle("layers")
    assert done.returncode == 0, done.stderr
    assert "`Conv`" in done.stdout
    assert (ROOT / "docs/layers.md").read_text() == done.stdout, "run: heddle layers > docs/layers.md"
