"""heddle tune, and the records that it writes. The planted rules differ many times over, so no test races."""

import json
import re
import signal
import subprocess

import numpy as np
import pytest
from cli_support import Shell, declare, limit_files
from onnx import helper
from support import HEDDLE

# Relu and Abs that take the time of K steps, the second in an op that it calls.
OPS = """
op relu(x[N, C]) -> y[N, C] {
  algorithm slow {
    K = 1024
    y[n, c] = maximum(k) max(x[n, c], 0) / cast(k + 1, f32)
  }
  algorithm quick { y[n, c] = max(x[n, c], 0) }
}
op abs(x[N, C]) -> y[N, C] {
  y[n, c] = magnitude(x)[n, c]
}
op magnitude(x[N, C]) -> y[N, C] {
  algorithm slow {
    K = 512
    y[n, c] = maximum(k) max(x[n, c], -x[n, c]) / cast(k + 1, f32)
  }
  algorithm quick { y[n, c] = max(x[n, c], -x[n, c]) }
}
"""
RULES = """
schedule relu on cpu, cuda, opencl { algorithm slow }
schedule relu as turned on cpu, cuda, opencl when N > 1 {
  algorithm quick
  layout x = [1, 0]
}
schedule abs on cpu, cuda, opencl { }
define pace() {
  param PACE = 0 in 0..2
  require PACE != 1
  if PACE == 2 { algorithm quick }
}
schedule magnitude on cpu, cuda, opencl { use pace() }
"""
X = np.random.default_rng(1).standard_normal((64, 32)).astype(np.float32)


class Bench:
    """A model of the two slow layers, and the command with the flags that it needs."""

    def __init__(self, heddle, rules=RULES):
        self.shell = Shell(heddle)
        self.shell.environment["HEDDLE_CACHE_DIR"] = str(heddle.folder / "cache")
        self.file = heddle.folder / "tuned.sched"
        nodes = [
            helper.make_node("Abs", ["x"], ["t"], "first"),
            helper.make_node("Relu", ["t"], ["y"], "second"),
        ]
        self.shell.model(nodes, [declare("x", ["n", 32])], [declare("y", ["n", 32])])
        self.shell.file("own.op", OPS.encode())
        self.shell.file("own.sched", rules.encode())
        self.model = [
            "model.onnx",
            "--ops",
            "own.op",
            "--schedule",
            "own.sched",
            "--input",
            self.shell.array(X),
        ]

    def tune(self, *flags, output="tuned.sched", budget=40):
        done = self.shell.call("tune", *self.model, "--budget", budget, "--output", output, "--json", *flags)
        return json.loads(done.stdout) | {"said": done.stderr}

    def run(self, *schedules):
        """Checks the values, and returns the notes and how many slow layers are left."""
        flags = [word for name in schedules or ["tuned.sched"] for word in ("--schedule", name)]
        done = self.shell.call("run", *self.model, *flags, "--output", "y.npy")
        x = np.load(self.shell.folder / "x.npy")
        np.testing.assert_allclose(np.load(self.shell.folder / "y.npy"), np.abs(x), rtol=1e-6)
        loops = self.shell.call("show", "loops", *self.model, *flags)
        assert loops.stderr == done.stderr
        launches = json.loads(
            self.shell.call("bench", *self.model, *flags, "--runs=1", "--profile", "--json").stdout
        )
        slow = {launch["label"].split()[0] for launch in launches["profile"] if launch["gflops"] > 0}
        return done.stderr.splitlines(), len(slow)

    def device(self):
        """The device as records spell it, which a note tells."""
        self.file.write_text('tuned on "another" { kernel "none" { } }')
        said = self.shell.call("show", "loops", *self.model, "--schedule", self.file).stderr
        return re.search(r'this is (".*")', said)[1]

    def write(self, relu='relu: rule = "own turned"', absolute="abs.magnitude: PACE = 2", device=None):
        self.file.write_text(
            f"version 1\ntuned on {device or self.device()} {{\n"
            f'  # mine\n  kernel "relu(f32[64x32])" {{ {relu} }}\n'
            f'  kernel "abs(f32[64x32])" {{ {absolute} }}\n}}\n'
        )


@pytest.fixture
def bench(heddle):
    return Bench(heddle)


# ---- Tuning ----


def test_finds_a_rule_and_a_nested_param(bench, device):
    bench.shell.environment["HEDDLE_DEVICE"] = device
    # Leaves no params but ours, so that the search ends by itself.
    generic = "schedule * on cuda, opencl { out.fuse(inner, outer, i).gpu_tile(i, group, t, 32) }\n"
    bench.shell.file("own.sched", (RULES + generic).encode())
    report = bench.tune("--own-rules")
    assert report["is_confirmed"] and report["is_exhausted"] and report["pruned"] >= 1
    text = bench.file.read_text()
    assert 'relu: rule = "own turned"' in text and "abs.magnitude: PACE = 2" in text
    assert re.search(r"# .* ms -> .* ms, .* times as fast\ntuned on \"" + device, text)
    assert bench.run() == ([], 0)


def test_a_rule_that_does_not_fit_is_no_default_to_tune_from(bench):
    too_large = """version 2
schedule relu on cpu when fits {
  acc.rfactor(k, all_steps)
  all_steps.compute_at(y, n).store_in(register)
}
version 1
"""
    bench.shell.file("own.sched", (too_large + RULES).encode())
    assert bench.tune("--own-rules", "--device=cpu")["is_confirmed"]
    assert bench.file.read_text().startswith("version 2\n")
    assert 'relu: rule = "own turned"' in bench.file.read_text()


def test_a_second_run_goes_on_and_keeps_other_records(bench):
    bench.write(device='"another device"')
    first = bench.tune()
    second = bench.tune()
    assert first["trials"] > 0 and first["recalled"] == 0
    assert second["recalled"] > 0 and second["trials"] < first["trials"]
    text = bench.file.read_text()
    assert text.count("kernel ") == 4 and 'tuned on "another device" {\n  # mine\n' in text
    assert bench.run() == ([], 0)


def test_shards_split_the_work_and_their_files_merge(bench):
    for part in (1, 2):
        bench.tune("--shard", f"{part}/2", output=f"{part}.sched")
        assert bench.run(f"{part}.sched") == ([], 1)
    assert bench.run("1.sched", "2.sched") == ([], 0)
    bench.file.write_text("".join((bench.shell.folder / f"{part}.sched").read_text() for part in (1, 2)))
    assert bench.run() == ([], 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_keeps_what_was_found(heddle, number):
    wide = "schedule * on cpu {\n param W = 1 in 1..64\n param T = 1 in 1..64\n"
    bench = Bench(heddle, RULES + wide + " out.split(inner, a, b, W).fuse(outer, o).split(o, c, d, T)\n}\n")
    command = [HEDDLE, "tune", *bench.model, "--budget", "30", "--output", bench.file]
    shell = bench.shell
    with subprocess.Popen(
        command, cwd=shell.folder, env=shell.environment, stdout=subprocess.PIPE, text=True
    ) as tuner:
        while not (bench.file.exists() and "kernel " in bench.file.read_text()):
            with pytest.raises(subprocess.TimeoutExpired):
                tuner.wait(0.05)
        tuner.send_signal(number)
        table = tuner.communicate()[0]
    assert tuner.returncode == (0 if number == signal.SIGINT else -number)
    assert ("the whole network, estimated" in table) == (number == signal.SIGINT)
    assert "tuning had not ended" in bench.file.read_text()
    assert bench.run()[0] == []


@pytest.mark.parametrize("chain_is_faster", [False, True])
def test_a_chain_competes_with_its_links(heddle, chain_is_faster):
    slow, quick = "algorithm slow", "algorithm quick"
    fused, apart = (quick, slow) if chain_is_faster else (slow, quick)
    rules = f"""
    define inside() {{ {fused} }}
    schedule relu on cpu {{ {apart} }}
    schedule abs on cpu {{ }}
    schedule magnitude on cpu {{ {quick} }}
    schedule abs > relu on cpu {{ use inside() on relu }}
    """
    bench = Bench(heddle, rules)
    if chain_is_faster:
        key = "abs(f32[64x32]) > relu(f32[64x32])"
        bench.file.write_text(f'tuned on {bench.device()} {{ kernel "{key}" {{ chain: rule = "none" }} }}')
        assert bench.run() == ([], 1)
    bench.tune()
    assert ('chain: rule = "none"' in bench.file.read_text()) != chain_is_faster
    assert bench.run() == ([], 0)


def test_an_edited_record_with_wrong_values_is_dropped(heddle):
    bench = Bench(heddle, RULES + "schedule relu on cpu { algorithm broken }\n")
    broken = "algorithm broken { y[n, c] = c == 31 ? 0.0 : max(x[n, c], 0) }\n  algorithm quick"
    bench.shell.file("own.op", OPS.replace("algorithm quick", broken, 1).encode())
    bench.write(relu='relu: rule = "own broken"')
    assert "values differ from the default's" in bench.tune()["said"]
    assert "broken" not in bench.file.read_text()
    assert bench.run() == ([], 0)


def test_a_network_with_nothing_to_tune(bench):
    model = bench.shell.identity([0, 3])
    done = bench.shell.call("tune", model, "--budget", 20, "--output", bench.file)
    assert "nothing more to try" in done.stderr and "kernel " not in bench.file.read_text()


def test_refusals_lose_nothing(bench):
    tune = ["tune", *bench.model]
    for output, saying in [("own.sched", "rules of its own"), ("model.onnx", "the output exists"),
                           ("absent/x.sched", "cannot write"), (".", "not a regular file")]:  # fmt: skip
        bench.shell.refused(*tune, "--budget", 20, "--output", output, saying=[saying])
    assert (bench.shell.folder / "own.sched").read_text() == RULES
    bench.shell.refused(*tune, "--budget", 1e-6, "--output", "x.sched", saying=["the budget ran out"])
    bench.shell.refused(*tune, "--output", "x.sched", saying=["needs --budget"], status=2)
    bench.shell.refused(*tune, "--shard", "3/2", saying=["I from 1 to N"], status=2)
    assert not list(bench.shell.folder.glob("x.sched*"))


def test_a_limit_on_file_size_is_an_error(bench):
    bench.file.write_text('tuned on "another" { kernel "none" { } }')
    before = bench.file.read_text()
    tune = ["tune", *bench.model, "--budget", 20, "--output", bench.file]
    assert "File too large" in bench.shell.call(*tune, status=1, preexec_fn=limit_files(16)).stderr
    assert list(bench.shell.folder.glob("tuned.sched*")) == [bench.file] and bench.file.read_text() == before


# ---- Records ----


@pytest.mark.parametrize(
    ("edit", "saying", "slow"),
    [
        ({"device": '"cuda sm_90"'}, 'was tuned on "cuda sm_90", and this is "cpu', 2),
        ({"relu": 'relu: rule = "gone"'}, 'relu.rule is "gone", and the rules that fit are "own slow"', 1),
        ({"absolute": "abs.magnitude: GONE = 2"}, "no rule that applies has abs.magnitude.GONE", 1),
        ({"absolute": "abs.magnitude: PACE = 1"}, "this requirement does not hold", 1),
        ({"absolute": 'abs.magnitude: PACE = "word"'}, "1 of 2 records do not fit", 1),
    ],
)
def test_a_record_that_does_not_fit_is_reported_once(bench, edit, saying, slow):
    bench.write(**edit)
    for _ in ("cold", "warm"):
        notes, left = bench.run()
        assert len(notes) == 1 and saying in notes[0] and left == slow


def test_another_shape_uses_defaults(bench):
    bench.write()
    assert bench.run() == ([], 0)
    bench.shell.array(X[:8])
    notes, slow = bench.run()
    assert len(notes) == 1 and "2 of 2 records match no kernel" in notes[0] and slow == 2


def test_a_file_saved_on_windows_reads_alike_and_a_typo_is_an_error(bench):
    bench.write()
    text = bench.file.read_text()
    bench.file.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").replace("  ", "\t").encode())
    assert bench.run() == ([], 0)
    bench.file.write_text(text.replace("PACE = 2", "PACE = 2, PACE = 0"))
    bench.shell.refused(
        "run", *bench.model, "--schedule", "tuned.sched", saying=["tuned.sched:5:", "set twice"]
    )
