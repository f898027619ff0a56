// The compilers that are loaded at run time: our declarations of one, and the absence of the other.
#include "tests/support/expect.h"

#include <stdlib.h>

#include "compiler/codegen/codegen.h"
#include "compiler/codegen/nvrtc_library.h"

#if __has_include(<nvrtc.h>)
#include <nvrtc.h>

static void nvrtc_matches_its_header(void **state) {
  (void)state;
  assert_int_equal(NVRTC_SUCCESS, 0);
  assert_int_equal(NVRTC_ERROR_OUT_OF_MEMORY, HD_NVRTC_OUT_OF_MEMORY);
// NOLINTBEGIN(bugprone-macro-parentheses): a declarator
#define SAME_TYPE(result, name, parameters)                                                                  \
  if (!__builtin_types_compatible_p(__typeof__(&nvrtc##name), result(*) parameters))                         \
    fail_msg("nvrtc%s has another type", #name);
  // NOLINTEND(bugprone-macro-parentheses)
  HD_NVRTC_SYMBOLS(SAME_TYPE)
}
#else
static void nvrtc_matches_its_header(void **state) {
  (void)state;
  skip();
}
#endif

static void a_library_that_is_not_llvm_is_named(void **state) {
  (void)state;
  setenv("HEDDLE_LLVM_LIBRARY", "libm.so.6", 1);
  hd_status status = hd_codegen_probe(HD_CPU);
  assert_int_equal(hd_status_code(status), HD_UNAVAILABLE);
  expect_error(status, "needs libLLVM 16 or later: libm.so.6 has no LLVMGetVersion");
}

static void the_newest_nvrtc_that_serves_is_chosen(void **state) {
  (void)state;
  hd_nvrtc all[] = {{.major = 12, .minor = 4, .arch_count = 3, .archs = {61, 80, 90}},
                    {.major = 13, .minor = 0, .arch_count = 3, .archs = {80, 90, 120}},
                    {.major = 11, .minor = 2, .arch_count = 3, .archs = {35, 61, 80}}};
  static const struct {
    hd_target target;
    int driver, named, major, sm;
    bool is_cubin, is_loadable;
  } trials[] = {
      {{.sm = 61}, 13000, 0, 12, 61, true, true},
      {{.sm = 61}, 13000, 13, 12, 61, true, true},
      {{.sm = 35}, 0, 0, 11, 35, true, true},
      {{.sm = 80}, 0, 0, 13, 80, true, true},
      {{.sm = 80}, 12000, 0, 12, 80, true, true},
      {{.sm = 80}, 13000, 11, 11, 80, true, true},
      {{.sm = 80, .arch = "compute_80"}, 12000, 0, 11, 80, false, true},
      {{.sm = 120}, 12080, 0, 12, 90, false, true},
      {{.sm = 130}, 14000, 0, 13, 120, false, true},
      {{.sm = 80}, 10020, 0, 13, 80, true, false},
  };
  for (int i = 0; i < HD_COUNT(trials); i++) {
    for (int j = 0; j < HD_COUNT(all); j++) all[j].is_named = all[j].major == trials[i].named;
    hd_nvrtc_choice choice = hd_nvrtc_choose_among(all, HD_COUNT(all), &trials[i].target, trials[i].driver);
    assert_int_equal(choice.nvrtc->major, trials[i].major);
    assert_int_equal(choice.sm, trials[i].sm);
    assert_int_equal(choice.is_cubin, trials[i].is_cubin);
    assert_int_equal(choice.is_loadable, trials[i].is_loadable);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(nvrtc_matches_its_header),
      cmocka_unit_test(the_newest_nvrtc_that_serves_is_chosen),
      cmocka_unit_test(a_library_that_is_not_llvm_is_named),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
