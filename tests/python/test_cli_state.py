"""State through the command."""

import re

import numpy as np
import pytest
from stateful_nets import WORDS, decoder, fixed_cache, recurrent
from support import assert_close

FLAGS = ("--device", "cpu", "--state", "auto")


def succeed(heddle, *arguments):
    done = heddle(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_files_of_a_folder_are_steps_and_state_passes_between_commands(heddle):
    net, random = recurrent(), np.random.default_rng(0)
    states, path = net.zeros(1), net.save(heddle.folder)
    for folder, flags in ("early", ()), ("late", ("--load-state", "state.npz")):
        (heddle.folder / folder).mkdir()
        rows = []
        for step in range(3):
            inputs = net.draw(random, 1, 0)
            np.save(heddle.folder / folder / f"{step}.npy", inputs["x"])
            states, outputs = net.step(states, inputs)
            rows.append(outputs["y"])
        succeed(
            heddle,
            "run",
            path,
            *FLAGS,
            *flags,
            "--input",
            folder,
            "--output",
            "y.npy",
            "--save-state",
            "state.npz",
        )
        assert_close({"y": np.load(heddle.folder / "y.npy")}, {"y": np.stack(rows)})
        assert_close(dict(np.load(heddle.folder / "state.npz")), states)


def test_one_run_starts_from_the_state_that_is_given(heddle):
    net = recurrent()
    inputs = net.draw(np.random.default_rng(0), 2, 0) | {"c0": np.ones((1, 2, 4), np.float32)}
    _, outputs = net.step(net.zeros(2) | {"c0": inputs["c0"]}, inputs)
    assert_close(heddle.run(net.save(heddle.folder), inputs, flags=("--state", "auto")), outputs)


def test_a_failed_run_leaves_the_saved_state(heddle):
    net = fixed_cache()
    states = {"cache_in": np.ones((1, 6, 4), np.float32)}
    np.savez(heddle.folder / "state.npz", **states)
    inputs = {"input_ids": np.array([[WORDS]]), "row": np.array([0])}
    done = heddle.attempt(
        net.save(heddle.folder), inputs, *FLAGS, "--load-state=state.npz", "--save-state=state.npz"
    )
    assert "an index must be" in done.stderr
    assert_close(dict(np.load(heddle.folder / "state.npz")), states)


@pytest.mark.parametrize(
    ("names", "cause"), [(["h0"], "has 1 of the 2 states"), (["h0", "g0"], '"g0", which is no state')]
)
def test_an_archive_must_hold_the_states(heddle, names, cause):
    np.savez(heddle.folder / "state.npz", **{name: np.zeros((1, 1, 4)) for name in names})
    done = heddle("run", recurrent().save(heddle.folder), *FLAGS, "--load-state", "state.npz")
    assert done.returncode == 1
    assert cause in done.stderr


def test_no_kernel_copies_a_cache(heddle):
    shapes = ["input_ids=1x1", "attention_mask=1x501", "past_key_values.0.key=1x2x500x8"]
    command = [
        "show",
        "passes",
        decoder().save(heddle.folder),
        *FLAGS,
        *(f"--shape={each}" for each in shapes),
    ]
    for precision in ("f32", "f16"):
        text = succeed(heddle, *command, "--after=assign_slots", "--precision", precision)
        caches = re.findall(
            r"^(.*)\n  v\d+: (\w+)\[1, 2, past(?: \+ 1)?, 8\], axes (\[.*\]), stored", text, re.MULTILINE
        )
        assert len(caches) == 8
        for node, dtype, order in caches:
            assert node.startswith("input") or node.endswith("elided")
            assert (dtype, order) == (precision, "[2, 0, 1, 3]")


def test_a_fixed_cache_is_overwritten(heddle):
    text = succeed(
        heddle, "show", "passes", fixed_cache().save(heddle.folder), *FLAGS, "--after=update_in_place"
    )
    assert "replaces it" in text.split('input "cache_in"\n')[1].splitlines()[0]


def test_no_output_replaces_the_state_that_was_loaded(heddle):
    net = recurrent()
    np.savez(heddle.folder / "state.npz", **net.zeros(1))
    flags = ("--load-state=state.npz", "--save-state=next.npz", "--output=state.npz")
    done = heddle.attempt(net.save(heddle.folder), net.draw(np.random.default_rng(0), 1, 0), *FLAGS, *flags)
    assert done.returncode == 1
    assert_close(dict(np.load(heddle.folder / "state.npz")), net.zeros(1))
