"""Each PASS.net in tests/passes goes through that pass, and PASS.expected has what the pass changes.

A case has its flags in a comment, and may have a PASS.sched. One that needs a loop is a PASS.onnxtxt, in
ONNX's text format. `pytest --refresh` rewrites the expected files.
"""

import difflib
import re
import subprocess
import tempfile

import onnx
import pytest
from support import HEDDLE, ROOT

CASES = ROOT / "tests/passes"
MODELS = {path.stem: path for path in CASES.iterdir() if path.suffix in (".net", ".onnxtxt")}
NAMES = sorted(MODELS)
# These print something of another kind than the pass before them does, so their output is kept whole.
FIRST_OF_A_KIND = {"prune", "match_rules", "schedule", "build_loops", "place_memory"}


def show(environment, case, *flags):
    own = re.search(r"^# flags: (.*)", MODELS[case].read_text(), re.MULTILINE)[1].split()
    if (CASES / f"{case}.sched").exists():
        own += ["--schedule", f"{case}.sched"]
    with tempfile.NamedTemporaryFile(suffix=".onnx") as binary:
        model = f"{case}.net"
        if MODELS[case].suffix == ".onnxtxt":
            model = binary.name
            onnx.save(onnx.parser.parse_model(MODELS[case].read_text()), model)
        command = [HEDDLE, "show", "passes", model, "--ops", "small.op", "--device", "cpu", *own, *flags]
        return subprocess.run(
            command, cwd=CASES, env=environment, capture_output=True, text=True, check=False
        )


def passes_of(environment, case):
    return [line.split()[0] for line in show(environment, case).stdout.splitlines()[1:]]


def effect_of(environment, name):
    after = show(environment, name, "--after", name)
    if after.returncode:
        return after.stderr
    if name in FIRST_OF_A_KIND:
        return after.stdout.rstrip() + "\n"
    passes = [each for each in passes_of(environment, name) if each != "place_memory"]  # it prints no loops
    before = show(environment, name, "--after", passes[passes.index(name) - 1]).stdout
    assert before != after.stdout, "the pass does nothing to this case"
    old, new = before.rstrip().splitlines(), after.stdout.rstrip().splitlines()
    lines = list(difflib.unified_diff(old, new, n=len(old), lineterm=""))[3:]
    return "".join(line.rstrip() + "\n" for line in lines)


@pytest.mark.parametrize("name", NAMES)
def test_a_pass_does_what_is_expected(name, environment, request):
    expected, found = CASES / f"{name}.expected", effect_of(environment, name)
    if request.config.getoption("--refresh"):
        expected.write_text(found)
    assert found == expected.read_text()


def test_every_pass_has_a_case_and_a_row_in_the_manual(environment):
    one_for_each_target = ["unroll", "promote_sums", "swizzle", "join_launches"]
    passes = {name for case in one_for_each_target for name in passes_of(environment, case)}
    assert passes == set(NAMES)
    page = (ROOT / "docs/architecture.md").read_text()
    assert [name for name in NAMES if f"| `{name}` |" not in page] == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--after", "unrol"], "there is no pass 'unrol'"),
        (["--after", "swizzle"], "the pass 'swizzle' does not run for this target"),
        (["--after", "unroll", "--layer", "z"], "no kernel computes a layer 'z'"),
    ],
)
def test_what_cannot_be_shown_is_an_error(flags, message, environment):
    result = show(environment, "unroll", *flags)
    assert result.returncode == 1
    assert message in result.stderr


def test_the_manuals_example_prints_what_it_shows(heddle):
    page = (ROOT / "docs/architecture.md").read_text()
    for name, text in re.findall(r"Save it as `(\S+)`:\s+```\n(.*?)```", page, re.DOTALL):
        (heddle.folder / name).write_text(text)
    command = re.search(r'^after\(\) { heddle (.*) "\$1"', page, re.MULTILINE)[1].split()
    dumps = re.findall(r"^\$ after (\w+)\n(.*?)\n```", page, re.DOTALL | re.MULTILINE)
    assert dumps
    assert [(name, heddle(*command, name).stdout.rstrip()) for name, _ in dumps] == dumps
