// The compilers that are loaded at run time: our declarations of one, and the absence of the other.
#include "tests/support/expect.h"

#include <stdlib.h>

#include "compiler/codegen/codegen.h"
#include "compiler/codegen/nvrtc_api.h"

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

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(nvrtc_matches_its_header),
      cmocka_unit_test(a_library_that_is_not_llvm_is_named),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
