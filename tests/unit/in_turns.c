// Brief launches share one, in which they wait for each other, where an OpenCL GPU starts blocks in order.
#include <stdio.h>
#include <string.h>

#include "runtime/host.h"
#include "tests/support/networks.h"

// Oclgrind starts its groups in order too, so the values are checked there and on such a GPU.
static void with_block_order(workbench *bench) {
  bench->target.is_gpu = true;
  bench->target.units = 64;
  if (hd_target_has(&bench->target, HD_BLOCK_ORDER)) return;
  if (bench->device && !strstr(bench->device->name, "Oclgrind")) {
    hd_device_close(bench->device);
    bench->device = NULL;
  }
  snprintf(bench->target.features, sizeof bench->target.features, HD_BRANCH_BARRIERS "," HD_BLOCK_ORDER);
}

// The awaits and signals, in order, with ';' after each.
static const char *counting(hd_context *cx, const char *loops) {
  hd_text text = {.cx = cx};
  for (const char *line = loops; *(line += strspn(line, " \n")); line += strcspn(line, "\n"))
    if (!strncmp(line, "await ", 6) || !strncmp(line, "signal ", 7))
      hd_text_add(&text, "%.*s;", (int)strcspn(line, "\n"), line);
  return hd_text_string(&text);
}

static const char mixing[] = "op mirror(x[A, C]) -> y[A, C] {\n"
                             "  twice[a, c] = 2 * x[A - 1 - a, c]\n"
                             "  y[a, c] = twice[a, C - 1 - c]\n}\n"
                             "op total(x[A, C], w[B, C]) -> y[C] {\n"
                             "  y[c] = sum(a, b) x[a, c] * w[b, c]\n}\n"
                             "op pairs(x[A, C]) -> y[A, C] {\n"
                             "  y[a, c] = sum(b < A, d < A) x[b, c] * x[d, C - 1 - c]\n}";
static const char by_rows[] =
    "schedule mirror on opencl {\n"
    "  y.gpu_blocks(a).gpu_threads(c)\n"
    "  twice.compute_at(y, a).gpu_threads(c)\n}\n"
    "schedule pairs on opencl { y.gpu_blocks(a).gpu_threads(c) }\n"
    "schedule total on opencl { y.split(c, co, ci, 2).gpu_blocks(co).gpu_threads(ci) }";

BACK_END_TEST(a_member_waits_for_all_blocks_of_those_that_it_reads_and_no_others) {
  const test_network network = {.layers = {{"mirror", "f32[3, 8]", NULL, true},
                                           {"mirror", "f32[5, 8]", NULL, true},
                                           {"mirror", "#0", NULL, true},
                                           {"total", "#2; #1", NULL, true}},
                                .ops = mixing,
                                .schedule = by_rows};
  with_block_order(bench);
  assert_int_equal(network_plan(cx, &bench->target, &network)->launch_count, 1);
  assert_string_equal(counting(cx, network_loops(cx, &bench->target, &network)),
                      "signal counters[0], for 3 of 6;"
                      "signal counters[64], for 8 of 12;"
                      "await counters[0], for 3 of 6;signal counters[64], for 8 of 12;"
                      "await counters[64], for 8 of 12;");
  check_network(cx, bench, &network);
}

BACK_END_TEST(branches_meet_in_a_concatenation) {
  const test_network network = {
      .layers = {{"relu", "f32[1, 6, 5, 5]", NULL, true},
                 {"conv", "#0; const f32[4, 6, 1, 1]", NULL, false},
                 {"conv", "^; const f32[8, 4, 3, 3]", "before = 1, after = 1", false},
                 {"conv", "#0; const f32[3, 6, 3, 3]", "before = 1, after = 1", false},
                 {"concat", "#2; #3", "axis = 1", false},
                 {"conv", "^; const f32[2, 11, 1, 1]", NULL, false}}};
  with_block_order(bench);
  assert_int_equal(network_plan(cx, &bench->target, &network)->launch_count, 1);
  check_network(cx, bench, &network);
}

// The tensors between the large launches would fit in the counters' place, before or after their launch.
BACK_END_TEST(large_launches_stay_apart_and_no_tensor_takes_the_counters_place) {
  test_network network = {.ops = mixing, .schedule = by_rows};
  for (int i = 0; i < 8; i++) network.layers[i] = (test_layer){"mirror", i ? "^" : "f32[9, 4]", NULL, false};
  network.layers[3] = (test_layer){"total", "^; ^", NULL, false};
  network.layers[4] = (test_layer){"softmax", "^", "axis = 0", false};
  network.layers[5] = (test_layer){"add", "^; f32[9, 4]", NULL, false};
  with_block_order(bench);
  bench->target.units = 1;
  const hd_plan *plan = network_plan(cx, &bench->target, &network);
  int joined = 0;
  for (const hd_plan_launch *a = plan->launches; a < plan->launches + plan->launch_count; a++) {
    if (!strchr(a->label, '|')) continue;
    joined++;
    assert_in_range(a->tasks, 2, 8);
    const hd_plan_argument *counters = &a->arguments[a->argument_count - 1];
    assert_int_equal(counters->region, HD_REGION_ARENA);
    for (const hd_plan_launch *b = plan->launches; b < plan->launches + plan->launch_count; b++)
      for (const hd_plan_argument *each = b->arguments; each < b->arguments + b->argument_count; each++)
        assert_true(each == counters || each->region != HD_REGION_ARENA || each->offset != counters->offset);
  }
  assert_int_equal(joined, 1);
  check_network(cx, bench, &network);
}

// A launch of `pairs` has 131,072 operations.
BACK_END_TEST(longer_launches_join_only_where_the_briefest_leave_too_many) {
  static const struct { int mirrors, launches; } trials[] = {{0, 1}, {2, 1}, {3, 4}, {5, 4}};
  with_block_order(bench);
  bench->target.units = 1;
  for (int i = 0; i < HD_COUNT(trials); i++) {
    test_network network = {.ops = mixing, .schedule = by_rows};
    for (int j = 0; j < trials[i].mirrors + 3; j++)
      network.layers[j] =
          (test_layer){j < trials[i].mirrors ? "mirror" : "pairs", j ? "^" : "f32[8, 128]", NULL, true};
    assert_int_equal(network_plan(cx, &bench->target, &network)->launch_count, trials[i].launches);
  }
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON("opencl", a_member_waits_for_all_blocks_of_those_that_it_reads_and_no_others),
      ON("opencl", branches_meet_in_a_concatenation),
      ON("opencl", large_launches_stay_apart_and_no_tensor_takes_the_counters_place),
      ON("opencl", longer_launches_join_only_where_the_briefest_leave_too_many),
  };
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
