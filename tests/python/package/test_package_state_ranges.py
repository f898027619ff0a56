"""Caches of any length: few compiles, and bundles."""

import json
import subprocess

import heddle
import numpy as np
import pytest
from stateful_nets import decoder, recurrent
from support import HEDDLE, ROOT

RANGES = {"input_ids": "1x1..16", "attention_mask": "1x1..56", "past_key_values.0.key": "1x2x0..40x8"}


def follow(session, net, counts):
    """Runs that many tokens at a time, from an empty cache."""
    random, states = np.random.default_rng(len(counts)), net.zeros(1)
    session.reset()
    for count in counts:
        inputs = net.draw(random, 1, session.length, count)
        states, outputs = net.step(states, inputs)
        np.testing.assert_allclose(session.run(inputs)["logits"], outputs["logits"], atol=2e-4)
    return states


def plans_in(cache):
    listing = subprocess.check_output(
        [HEDDLE, "cache", "info", "--json"], env={"HEDDLE_CACHE_DIR": str(cache)}
    )
    return json.loads(listing)["plans"]


def test_prompts_and_tokens_take_one_plan_each(tmp_path):
    net = decoder()
    session = heddle.compile(
        net.save(tmp_path), device="cpu", state="auto", cache_dir=tmp_path / "c"
    ).session()
    for counts in ([7, 1, 1, 1], [1, 1, 30, 1], [100] + [1] * 1100):
        follow(session, net, counts)
    assert plans_in(tmp_path / "c") == 2


def test_a_cache_outgrows_its_memory_and_its_plan(tmp_path, device):
    net = decoder(layers=1)
    session = heddle.compile(net.save(tmp_path), device=device, state="auto").session()
    states = follow(session, net, [250] * 9)
    for name, got in session.read().items():
        np.testing.assert_allclose(got, states[name], atol=2e-4)


def test_the_schedules_for_gpus_append_too(tmp_path, present_apis, monkeypatch):
    if "opencl" not in present_apis:
        pytest.skip("no opencl device")
    monkeypatch.setenv("HEDDLE_OPENCL_AS_GPU", "1")
    net = decoder(layers=1)
    follow(heddle.compile(net.save(tmp_path), device="opencl", state="auto").session(), net, [1] * 20)


@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_a_bundle_refuses_what_is_beyond_its_range_and_keeps_its_state(tmp_path, device, precision):
    net, random = decoder(layers=1), np.random.default_rng(0)
    options = {"device": device, "precision": precision}
    heddle.export(net.save(tmp_path), tmp_path / "net.hdb", state="auto", ranges=RANGES, **options)
    session = heddle.compile(tmp_path / "net.hdb", **options).session()
    if precision == "f32":
        follow(session, net, [5, 1, 1, 16, 1, 13])
    else:
        for count in (5, 1, 1, 16, 1, 13):
            session.run(net.draw(random, 1, session.length, count))
    for count, cause in ((17, "input_ids"), (6, None), (1, "past_key_values")):
        before, inputs = session.read(), net.draw(random, 1, session.length, count)
        if cause is None:
            session.run(inputs)
            continue
        with pytest.raises(heddle.InvalidError, match=cause):
            session.run(inputs)
        np.testing.assert_equal(session.read(), before)
    session.cut(20)
    inputs = net.draw(random, 1, 20, 1)
    _, outputs = net.step(session.read(), inputs)
    np.testing.assert_allclose(
        session.run(inputs)["logits"], outputs["logits"], atol=2e-4 if precision == "f32" else 0.05
    )


PROGRAM = r"""
#include <heddle/runtime.h>
#include <stdio.h>

int main(void) {
  hd_bundle *bundle;
  hd_bundle_context *context;
  hd_session *session;
  float x[6] = {1, 2, 3, 4, 5, 6}, y[8];
  hd_tensor input = {HD_F32, {3, {1, 2, 3}}, x, sizeof x};
  if (hd_bundle_open("net.hdb", &bundle) || hd_bundle_context_create(bundle, NULL, &context) ||
      hd_bundle_context_session(context, &session))
    return 1;
  for (int step = 0; step < 2; step++)
    if (hd_session_run(session, &input, 1, &(hd_buffer){y, sizeof y}, 1))
      return 2;
  fwrite(y, 1, sizeof y, stdout);
  hd_bundle_context_destroy(context);
  hd_bundle_close(bundle);
}
"""


def test_the_runtime_alone_runs_sessions(tmp_path):
    net = recurrent()
    heddle.export(net.save(tmp_path), tmp_path / "net.hdb", device="cpu", state="auto", sample=True)
    (tmp_path / "main.c").write_text(PROGRAM)
    runtime = HEDDLE.parents[1] / "lib/libheddle-runtime.a"
    sanitizers = ["-fsanitize=address,undefined"] if b"__asan_" in runtime.read_bytes() else []
    command = ["gcc", "main.c", f"-I{ROOT}/include", runtime, "-pthread", "-ldl", "-lm", *sanitizers]
    subprocess.run(command, cwd=tmp_path, check=True)
    got = np.frombuffer(subprocess.check_output("./a.out", cwd=tmp_path), np.float32)
    inputs = {"x": np.arange(1, 7, dtype=np.float32).reshape(1, 2, 3)}
    _, outputs = net.step(net.step(net.zeros(1), inputs)[0], inputs)
    np.testing.assert_allclose(got, outputs["y"].ravel(), atol=1e-5)
    subprocess.run([HEDDLE.with_name("heddle-run"), "net.hdb", "--test"], cwd=tmp_path, check=True)
