"""An error that a user's schedule causes points into that schedule, whichever pass finds it."""

import pytest
from support import Net

SHARED = "peak.compute_at(y, a).store_in(shared)\ntotal.compute_at(y, a).store_in(shared)"


@pytest.mark.parametrize(
    ("target", "head", "body", "line", "cause"),
    [
        (
            "opencl",
            "schedule softmax on opencl",
            f"y.gpu_blocks(a).gpu_threads(c)\n{SHARED}",
            2,
            "has been fused",
        ),
        ("cpu", "schedule softmax on cpu", "y.unroll(a).unroll(c)", 2, "unrolling"),
        ("cpu", "schedule softmax on cpu", "let N = 1\nuse register_tile(N, N)", 4, "is not defined"),
        ("cuda", "schedule softmax on cuda", "y.gpu_threads(a).gpu_threads(c)", 3, "threads in a block"),
        (
            "cpu",
            "schedule softmax on cpu { use mine(peak) }\ndefine mine(stage)",
            "stage.compute_inline()\nstage.parallel(a)",
            4,
            "is inlined",
        ),
    ],
    ids=["placing", "unrolling", "a built-in definition", "a limit", "a definition"],
)
def test_the_place_is_in_the_users_file(heddle, target, head, body, line, cause):
    net = Net()
    net.check("Softmax", net.input(130, 770))
    (heddle.folder / "s.sched").write_text(f"# mine\n{head} {{\n{body}\n}}\n")
    done = heddle(
        "show", "loops", net.save(heddle.folder / "m.onnx"), "--target", target, "--schedule", "s.sched"
    )
    first = done.stderr.splitlines()[0]
    assert done.returncode == 1 and f"s.sched:{line}:" in first and cause in first, done.stderr
