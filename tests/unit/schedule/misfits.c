// What a schedule asks of a device that cannot give it: an error, a fallback that it asked for, or the next
// rule.
#include <string.h>

#include "compiler/driver/targets.h"
#include "tests/support/networks.h"

static const char *loops_with(hd_context *cx, const char *schedule) {
  hd_target target;
  hd_check(cx, hd_target_parse("cuda:sm_80", &(hd_target){.api = HD_OPENCL}, &target));
  // Two kernels of one shape, and then a smaller one.
  test_network network = {.layers = {{"conv", "f32[1, 4, 20000]; const f32[4, 4, 1]", NULL, false},
                                     {"conv", "^; const f32[4, 4, 1]", "stride = 250", true},
                                     {"conv", "^; const f32[4, 4, 3]", NULL, false}},
                          .schedule = schedule};
  return network_loops(cx, &target, &network);
}

static void lower(hd_context *cx, void *schedule) {
  loops_with(cx, schedule);
}

#define THREADS "y.split(p, rest, t, 32).reorder(t, co, rest).gpu_threads(t)\n"
#define DISTRIBUTED(arguments) THREADS "padded.compute_at(y, rest).gpu_threads(j).distribute(" arguments ")"
#define STREAMED(arguments) THREADS "padded.compute_at(y, rest).cooperative().stream(" arguments ")"

static const struct {
  const char *commands, *error;
} too_much[] = {
    {"y.gpu_threads(p)", "threads in a block, and the device allows 1024"},
    {THREADS "padded.compute_at(y, n).store_in(shared)", "bytes of shared memory"},
    {THREADS "padded.compute_at(y, n).store_in(register)", "can be private"},
    {DISTRIBUTED(""), "padded cannot be distributed"},
    {STREAMED("2"), "padded cannot be streamed"},
};

CONTEXT_TEST(a_rule_that_does_not_fit_is_an_error_unless_it_says_fits) {
  for (int i = 0; i < HD_COUNT(too_much); i++) {
    const char *commands = too_much[i].commands;
    expect_raise(lower, hd_format(cx, "version 2\nschedule conv on cuda { %s }", commands),
                 too_much[i].error);
    const char *loops =
        loops_with(cx, hd_format(cx,
                                 "version 2\nschedule conv on cuda when G == 1 and fits { %s }\n"
                                 "schedule conv on cuda { y.split(p, a, next, 2).reorder(next, a) }",
                                 commands));
    assert_non_null(strstr(loops, "for next "));
  }
}

CONTEXT_TEST(a_rule_still_serves_the_layers_that_it_fits) {
  const char *loops = loops_with(cx, "version 2\nschedule conv on cuda when fits {\n"
                                     "y.split(p, a, mine, 2).reorder(mine, a).gpu_threads(a) }");
  assert_non_null(strstr(loops, "for mine "));
}

CONTEXT_TEST(fits_hides_no_mistake) {
  (void)cx;
  expect_raise(lower, "version 2\nschedule conv on cuda when fits { y.unroll(q) }", "y has no loop 'q'");
  expect_raise(lower, "version 2\nschedule conv on cuda { " STREAMED("2, otherwise = shared") " }",
               "stream can fall back only to pipeline");
}

CONTEXT_TEST(version_1_asks_for_the_fallbacks) {
  static const char *const pairs[][2] = {{DISTRIBUTED(""), DISTRIBUTED("otherwise = shared")},
                                         {STREAMED("2"), STREAMED("2, otherwise = pipeline")}};
  for (int i = 0; i < HD_COUNT(pairs); i++) {
    const char *old = loops_with(cx, hd_format(cx, "schedule conv on cuda { %s }", pairs[i][0]));
    assert_non_null(strstr(old, "shared padded"));
    assert_string_equal(
        old, loops_with(cx, hd_format(cx, "version 2\nschedule conv on cuda { %s }", pairs[i][1])));
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_rule_that_does_not_fit_is_an_error_unless_it_says_fits),
      cmocka_unit_test(a_rule_still_serves_the_layers_that_it_fits),
      cmocka_unit_test(fits_hides_no_mistake),
      cmocka_unit_test(version_1_asks_for_the_fallbacks),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
