#include "tests/support/harness.h"

#include <stdlib.h>
#include <string.h>

// Every test has the verifier run after each pass.
__attribute__((constructor)) static void check_passes(void) {
  setenv("HEDDLE_CHECK_PASSES", "1", false);
}

static hd_status run(void (*body)(hd_context *, void *), void *argument) {
  hd_context *cx = hd_context_create();
  assert_non_null(cx);
  hd_status status = hd_protect(cx, body, argument);
  hd_context_destroy(cx);
  return status;
}

void expect_ok(hd_status status) {
  if (status) fail_msg("%s", hd_status_message(status));
}

void run_in_context(void (*body)(hd_context *, void *), void *argument) {
  expect_ok(run(body, argument));
}

void expect_raise(void (*body)(hd_context *, void *), void *argument, const char *expected) {
  hd_status status = run(body, argument);
  if (!status || !strstr(hd_status_message(status), expected))
    fail_msg("expected an error with \"%s\", got \"%s\"", expected, hd_status_message(status));
  hd_status_free(status);
}

// SplitMix64.
static uint64_t next(uint64_t *seed) {
  uint64_t bits = *seed += 0x9E3779B97F4A7C15u;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9u;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBu;
  return bits ^ (bits >> 31);
}

int64_t random_between(uint64_t *seed, int64_t lo, int64_t hi) {
  return lo + (int64_t)(next(seed) % (uint64_t)(hi - lo + 1));
}

double random_real(uint64_t *seed) {
  return (double)(next(seed) >> 11) * 0x1p-52 - 1;
}
