// Independent launches share one on an OpenCL GPU.
#include <string.h>

#include "tests/support/networks.h"

static void as_gpu(workbench *bench, int units) {
  bench->target.is_gpu = true;
  bench->target.units = units;
}

// Checks the values on the bench's device, and gives the plan for one that takes barriers in branches.
static const hd_plan *check(hd_context *cx, const workbench *bench, const test_network *network) {
  check_network(cx, bench, network);
  hd_target gpu = bench->target;
  strcpy(gpu.features, HD_BRANCH_BARRIERS);
  return network_plan(cx, &gpu, network);
}

// Blocks of 8 and 32 threads that both have barriers and shared memory, and of 5 that have neither.
static const test_network unlike = {.layers = {{"mirror", "f32[3, 8]", NULL, true},
                                               {"relu", "f32[2, 5]", NULL, true},
                                               {"mirror", "f32[1, 32]", NULL, true}},
                                    .ops = "op mirror(x[A, C]) -> y[A, C] {\n"
                                           "  twice[a, c] = 2 * x[a, c]\n"
                                           "  y[a, c] = twice[a, C - 1 - c]\n}",
                                    .schedule =
                                        "schedule mirror on opencl {\n"
                                        "  y.gpu_blocks(a).gpu_threads(c)\n"
                                        "  twice.compute_at(y, a).gpu_threads(c)\n}\n"
                                        "schedule relu on opencl { y.gpu_blocks(i[0]).gpu_threads(i[1]) }"};

BACK_END_TEST(blocks_of_any_size_share_a_launch) {
  as_gpu(bench, 8);
  const hd_plan_launch *launch = check(cx, bench, &unlike)->launches;
  assert_string_equal(launch->label, "layer0 | layer1 | layer2");
  assert_int_equal(launch->tasks, 6);
  assert_int_equal(launch->threads, 32);
}

BACK_END_TEST(branches_advance_together_and_meet_in_a_concatenation) {
  test_network network = {.layers = {{"relu", "f32[1, 6, 5, 5]", NULL, true},
                                     {"conv", "#0; const f32[4, 6, 1, 1]", NULL, false},
                                     {"conv", "^; const f32[8, 4, 3, 3]", "before = 1, after = 1", false},
                                     {"conv", "#0; const f32[5, 6, 1, 1]", NULL, false},
                                     {"conv", "^; const f32[3, 5, 3, 3]", "before = 1, after = 1", false},
                                     {"concat", "#2; #4", "axis = 1", false},
                                     {"conv", "^; const f32[2, 11, 1, 1]", NULL, false}}};
  as_gpu(bench, 64);
  const hd_plan *plan = check(cx, bench, &network);
  assert_int_equal(plan->launch_count, 4);
  assert_string_equal(plan->launches[1].label, "layer3 | layer1"); // the longer blocks first
  assert_string_equal(plan->launches[2].label, "layer2 | layer4");
}

BACK_END_TEST(large_launches_and_other_devices_stay_apart) {
  test_network network = unlike;
  network.layers[0].operands = "f32[9, 8]";
  as_gpu(bench, 1);
  assert_int_equal(check(cx, bench, &network)->launch_count, 2);
  bench->target.is_gpu = false;
  assert_int_equal(check(cx, bench, &network)->launch_count, 3);
}

BACK_END_TEST(barriers_stay_out_of_branches_where_a_driver_may_not_take_them) {
  as_gpu(bench, 8);
  memset(bench->target.features, 0, sizeof bench->target.features);
  test_network network = unlike;
  network.layers[3] = network.layers[1];
  assert_int_equal(check_network(cx, bench, &network), 3);
  assert_string_equal(network_plan(cx, &bench->target, &network)->launches[1].label, "layer1 | layer3");
}

BACK_END_TEST(a_launch_has_no_more_arguments_than_every_device_takes) {
  test_network network = {0};
  for (int i = 0; i < 9; i++) network.layers[i] = (test_layer){"relu", "f32[7]", NULL, true};
  as_gpu(bench, 8);
  assert_int_equal(check_network(cx, bench, &network), 2);
  assert_int_equal(network_plan(cx, &bench->target, &network)->launches[0].argument_count, 16);
}

BACK_END_TEST(tensors_that_are_only_read_share_a_buffer_parameter) {
  test_network network = {.layers = {{"softmax", "f32[3, 8]", "axis = 1", false},
                                     {"dense", "^; const f32[8, 8]", NULL, false},
                                     {"add", "^; const f32[8]", NULL, false},
                                     {"add", "^; #0", NULL, false},
                                     {"softmax", "^", "axis = 1", false}}};
  as_gpu(bench, 8);
  const hd_plan_launch *launch = &check(cx, bench, &network)->launches[1];
  assert_non_null(launch->bases);
  int buffers = 0;
  for (uint32_t at = 0; at < launch->argument_count; at++) buffers += launch->bases[at] == at;
  assert_true(launch->argument_count > 3);
  assert_int_equal(buffers, 3); // the arena to write, the arena to read, and the weights
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON("opencl", blocks_of_any_size_share_a_launch),
      ON("opencl", branches_advance_together_and_meet_in_a_concatenation),
      ON("opencl", large_launches_and_other_devices_stay_apart),
      ON("opencl", barriers_stay_out_of_branches_where_a_driver_may_not_take_them),
      ON("opencl", a_launch_has_no_more_arguments_than_every_device_takes),
      ON("opencl", tensors_that_are_only_read_share_a_buffer_parameter),
  };
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
