// What named targets can do.
#include <string.h>

#include "compiler/base/text.h"
#include "compiler/driver/targets.h"
#include "runtime/capabilities.h"
#include "tests/support/harness.h"

// The names, without "has_", of what the first target can do and the second cannot.
static const char *beyond(hd_context *cx, const char *name, const char *other_name) {
  hd_target present = {.api = HD_OPENCL}, target, other;
  hd_check(cx, hd_target_parse(name, &present, &target));
  hd_check(cx, hd_target_parse(other_name, &present, &other));
  hd_text names = {.cx = cx};
  for (hd_capability each = 0; each < HD_CAPABILITY_COUNT; each++)
    if (hd_target_can(&target, each) && !hd_target_can(&other, each))
      hd_text_item(&names, hd_capability_name(each) + strlen("has_"));
  return hd_text_string(&names);
}

CONTEXT_TEST(each_generation_adds_its_own) {
  static const char *const steps[][3] = {
      {"cpu:sse4", "c", ""},
      {"cpu:avx2", "cpu:sse4", "f16_conversion, vpmaddwd"},
      {"cpu:avx512vnni", "cpu:avx512", "vnni"},
      {"cpu:neon", "c", "f16_conversion"},
      {"opencl:gpu", "c", "f16_conversion"},
      {"cuda:sm_60", "opencl:gpu", "shuffles, approximations"},
      {"cuda:sm_75", "cuda:sm_60", "tensor_cores, dp4a"},
      {"cuda:sm_80", "cuda:sm_75", "bf16_rounding, half_pairs, nan_min_max, async_copy, mma"},
      {"cuda:sm_89", "cuda:sm_80", "slow_memory"},
      {"cuda:compute_90", "cuda:sm_80", "early_launch"},
      // These belong to one chip, so neither its PTX nor a later chip has them.
      {"cuda:sm_90", "cuda:compute_90", "copy_engine, wgmma"},
      {"cuda:sm_90", "cuda:sm_100", "copy_engine, wgmma"},
  };
  for (int i = 0; i < HD_COUNT(steps); i++)
    assert_string_equal(beyond(cx, steps[i][0], steps[i][1]), steps[i][2]);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(each_generation_adds_its_own)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
