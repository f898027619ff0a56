"""--schedule x.yml: the files of OpenCV's setHalideScheduler."""

import pytest
from support import Net, assert_close

FOR_CPUS = """%YAML:1.0
---
patterns:
  dense:
    split: { c: width }
    fuse: { src: [x, y, co], dst: block }
    parallel: block
    vectorize: { ci: width }
scheduling:
  stem/relu:
    reorder: [x, c, y]
    split: { y: 2, c: 4 }
    parallel: [yo, co]
    unroll: yi
    vectorize: { x:5 }
  stem/conv_constant_exterior:
    compute_at: { stem/relu: yi }
  norm:
    reorder: [x, c, y]
    split: { y: 4 }
    parallel: yo
    vectorize: { x: 8 }
  norm_padded_sq:
    store_at: { norm: yo }
    compute_at: { norm: yi }
  sum_relu:
    split: { x: 4, y: 3, c: 2 }
    fuse: { src: [xo, yo, co], dst: tile }
    reorder: [xi, yi, ci, tile]
    parallel: tile
    vectorize: { xi: 4 }
  fc:
    pattern: dense
    params: { width: 4 }
  prob:
    pattern: dense
    params: { width: 2 }
"""

FOR_GPUS = """%YAML:1.0
patterns:
  tiles:
    split: { x: 4, y: 4, c: depth }
    gpu_blocks: [xo, yo, co]
    gpu_threads: [xi, yi]
    reorder: [xi, yi, ci, xo, yo, co]
    vectorize: { ci: depth }
scheduling:
  stem/relu:
    pattern: tiles
    params: { depth: 4 }
  stem/conv_constant_exterior:
    compute_at: { stem/relu: xo }
  fc:
    split: { c: 4 }
    fuse: { src: [x, y, co], dst: block }
    gpu_blocks: block
    gpu_threads: ci
"""


def network():
    net = Net()
    x = net.input(2, 3, 11, 13)
    x = net.node("Conv", x, net.values(6, 3, 3, 3) / 5, net.weight(6), pads=[1] * 4, name="stem/conv")
    x = net.node("Relu", x, name="stem/relu")
    x = net.node("Add", x, net.node("LRN", x, size=3, name="norm"), name="sum")
    x = net.node("Flatten", net.node("Relu", x, name="sum_relu"))
    x = net.node("Gemm", x, net.values(10, 858) / 30, net.weight(10), transB=1, name="fc")
    net.check("Softmax", x, name="prob")
    return net


def show(heddle, view, text, *flags, name="x.yml"):
    network().save(heddle.folder / "model.onnx")
    (heddle.folder / name).write_bytes(text.encode())
    return heddle("show", view, "model.onnx", "--device", "cpu", "--schedule", name, *flags)


def test_a_schedule_keeps_the_values(heddle, device):
    (heddle.folder / "x.yml").write_text(FOR_CPUS if device == "cpu" else FOR_GPUS)
    net = network()
    done = heddle.attempt(net, None, "--device", device, "--schedule", "x.yml")
    assert done.returncode == 0 and not done.stderr
    assert_close(heddle.run(net, device=device, flags=["--schedule", "x.yml"]), net.expected())


@pytest.mark.parametrize(("text", "target"), [(FOR_CPUS, "cpu"), (FOR_GPUS, "cuda")], ids=["cpu", "cuda"])
def test_the_printed_translation_is_the_schedule_that_runs(heddle, text, target):
    loops = show(heddle, "loops", text, "--target", target).stdout
    printed = show(heddle, "schedule", text).stdout
    assert loops and show(heddle, "loops", printed, "--target", target, name="x.sched").stdout == loops
    assert show(heddle, "loops", "", "--target", target, name="x.sched").stdout != loops


def test_directives_keep_their_meaning(heddle):
    printed = " ".join(show(heddle, "schedule", "\ufeff" + FOR_CPUS.replace("\n", "\r\n")).stdout.split())
    for words in [
        'schedule layer "stem/conv" on cpu',
        ".split(p0, yo, yi, 2).split(co, co, ci, 4).split(p1, x, xv, 5) .reorder(xv, x, ci, yi, co, yo, n)",
        ".vectorize(xv).unroll(yi).parallel(co).parallel(yo).parallel(n) padded.compute_at(out, yi)",
        "padded.store_at(out, yo).compute_at(out, yi)",
        'schedule layer "sum" on cpu',
        ".fuse(co, xo, yo, tile)",
    ]:
        assert words in printed


def test_a_comment_may_stand_above_the_header(heddle):
    plain = show(heddle, "loops", FOR_CPUS).stdout
    assert show(heddle, "loops", "# für Straßen\n" + FOR_CPUS).stdout == plain


def test_storage_stays_inside_a_loop_that_is_not_serial(heddle):
    done = show(heddle, "loops", FOR_CPUS.replace("    parallel: yo\n", "    parallel: yo\n    unroll: yi\n"))
    assert done.returncode == 0 and '"norm_padded_sq" is stored where it is computed' in done.stderr


def test_what_has_no_counterpart_is_named_on_cold_and_warm_starts(heddle):
    extra = "  prob_expInput:\n    compute_root: 1\n  stem/conv:\n    unroll: c\n"
    (heddle.folder / "x.yml").write_text(FOR_GPUS + extra)
    for _ in range(2):
        done = heddle.attempt(network(), None, "--device", "cpu", "--schedule", "x.yml")
        assert done.returncode == 0
        assert 'x.yml:20: "prob_expInput" has no counterpart' in done.stderr
        assert 'x.yml:22: "stem/conv" is fused into "stem/relu"' in done.stderr
        assert "take the place of its 2 for GPUs" in done.stderr


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (
            "unroll: yi",
            "unroll: y",
            "x.yml:14:5: stem/relu has no variable 'y' here; it has x, ci, co, yi, yo, n",
        ),
        ("unroll: yi", "tile: yi", "x.yml:14:5: OpenCV has no directive 'tile'"),
        ("unroll: yi", "parallel: yi", "x.yml:14:5: 'parallel' stands on line 13 already"),
        ("{ width: 4 }", "{ depth: 4 }", "x.yml:5:14: the factor 'width' is neither"),
        ("y: 2,", "y: 0,", "x.yml:12:14: the factor '0' is neither"),
        ("pattern: dense", "pattern: sparse", "x.yml:33:5: 'patterns' has no pattern 'sparse'"),
        ("{ stem/relu: yi }", "{ norm: yi }", "x.yml:17:19: this can be placed only in stem/relu"),
        ("[x, c, y]", "[x, c, y", "this is not YAML"),
        ("[x, c, y]", "[" * 100, "nested more than 32 deep"),
        ("scheduling", "schedule", "needs 'scheduling:'"),
    ],
)
def test_a_fault_is_refused_with_its_place(heddle, before, after, message):
    done = show(heddle, "schedule", FOR_CPUS.replace(before, after, 1))
    assert done.returncode == 1 and message in done.stderr


def test_tuning_takes_such_a_schedule(heddle):
    (heddle.folder / "x.yml").write_text(FOR_CPUS)
    network().save(heddle.folder / "model.onnx")
    flags = ["--device", "cpu", "--schedule", "x.yml", "--budget", "1", "--output", "tuned.sched"]
    assert "the whole network" in heddle("tune", "model.onnx", *flags).stdout
