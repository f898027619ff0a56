"""heddle explain: its figures, its page and its trace."""

import json
from html.parser import HTMLParser
from itertools import pairwise

import pytest
from support import ROOT, Net

NAMES = ["<script>alert(1)</script>", "'\"><img src=x onerror=alert(2)>&amp;"]

# Sixty-four sums a thread, of which no CPU's registers hold all.
RULES = """
schedule layer "wide" on cpu {
  use many_sums() on matmul
}

define many_sums() {
  y.tile(n, m, no, mo, ni, mi, 8 * lanes, 8).vectorize(ni, lanes).unroll(ni).unroll(mi)
  acc.compute_at(y, no).reorder(n, m, k).vectorize(n, lanes).unroll(n).unroll(m)
}
"""


def network():
    net = Net()
    x = net.node("MatMul", net.input(8, 32), net.weight(32, 128), name="wide")
    x = net.node("MatMul", x, net.weight(128, 16), name=NAMES[0])
    net.check("Relu", x, name=NAMES[1])
    return net


def explain(heddle, model, *flags, device="cpu"):
    if isinstance(model, Net):
        model = model.save(heddle.folder / "model.onnx")
    done = heddle("explain", model, "--device", device, "--seconds", "0.001", "--json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


def test_each_launch_has_its_work_rule_and_needs(heddle, device):
    report = explain(heddle, network(), device=device)
    assert report["peak_gflops"] > 0 and report["memory_gbps"] > 0 and report["median_ms"] > 0
    launches = report["launches"]
    assert sum(launch["share"] for launch in launches) == pytest.approx(1, abs=1e-4)
    assert {launch["layer"] for launch in launches} == {"wide", NAMES[0]}
    assert launches[-1]["label"] == ", ".join(NAMES)
    if device == "cpu" or launches[1]["layer"] != "wide":  # a GPU may split a sum
        assert launches[0]["operations"] == 2 * 8 * 32 * 128
        assert launches[0]["bytes"] == 4 * (8 * 32 + 32 * 128 + 8 * 128)
    for launch in launches:
        assert launch["gbps"] == pytest.approx(launch["bytes"] / launch["ms"] / 1e6, rel=1e-4)
        assert device == "opencl" or 0 < launch["registers"] <= 255
        for rule in launch["rules"]:
            line = (ROOT / rule["file"]).read_text().splitlines()[rule["line"] - 1]
            assert line.startswith(f"schedule {rule['name']} on")
    assert launches[0]["rules"]


def test_a_users_rule_is_named_with_its_spills_wherever_its_file_is(heddle):
    for name in "mine.sched", "moved.sched":
        (heddle.folder / name).write_text(RULES)
        wide = explain(heddle, network(), "--schedule", name)["launches"][0]
        assert wide["rules"][0] == {"name": "layer", "file": name, "line": 2}
        assert wide["registers"] >= 16 and wide["spill_bytes"] >= 32 * 16


def test_the_page_and_the_trace_keep_names_as_text(heddle):
    launches = explain(heddle, network(), "--html", "page.html", "--trace", "trace.json")["launches"]
    page = Page(heddle.folder / "page.html")
    assert all(name in page.text for name in NAMES)
    assert not {"script", "img", "link"} & set(page.tags)
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))
    assert not any(name.startswith("on") for name, _ in page.attributes)
    assert page.tags.count("circle") == len(launches) and page.tags.count("pre") == 2 * len(launches)
    loops = heddle("show", "loops", "model.onnx", "--device", "cpu", "--layer", "wide").stdout
    assert loops.split("\n", 1)[1].strip() in page.text and f"@{launches[0]['kernel']}(" in page.text

    events = json.loads((heddle.folder / "trace.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X" and "args" in event]
    assert [event["name"] for event in slices] == [launch["label"] for launch in launches]
    assert all(a["ts"] + a["dur"] == pytest.approx(b["ts"]) for a, b in pairwise(slices))
    assert slices[0]["dur"] == pytest.approx(1e3 * launches[0]["ms"], abs=2e-3)


def test_a_bundle_is_explained_as_its_model_is(heddle):
    network().save(heddle.folder / "model.onnx")
    assert heddle("export", "model.onnx", "--target", "cpu", "--output", "model.hdb").returncode == 0
    launches = explain(heddle, "model.hdb", "--html", "page.html")["launches"]
    assert [launch["layer"] for launch in launches] == ["wide", NAMES[0]]
    assert launches[0]["rules"] and launches[0]["registers"] and launches[0]["bytes"]
    assert NAMES[0] in Page(heddle.folder / "page.html").text
