// Fusion, layouts and the built-in schedules, on small networks with awkward extents.
#include <string.h>

#include "tests/support/networks.h"

#define PADDED "before = 1, after = 1"

// Each must give the interpreter's values. `kernels` is how many launches the generic rule leaves it with.
static const struct {
  const char *about;
  int kernels;
  test_network network;
} fusions[] = {
    {"bias, batch norm, residual and activation attach to a convolution",
     1,
     {.layers = {{"conv", "f32[1, 5, 7, 9]; const f32[6, 5, 3, 3]", PADDED, false},
                 {"add_channels", "^; const f32[6]", NULL, false},
                 {"scale_channels", "^; const f32[6]; const f32[6]", NULL, false},
                 {"add", "f32[1, 6, 7, 9]; ^", NULL, false},
                 {"relu", "^", NULL, false}}}},
    {"batch norm folds into a grouped transposed convolution",
     1,
     {.layers = {{"conv_transpose", "f32[2, 4, 3, 5]; const f32[4, 3, 3, 2]", "groups = 2, stride = 2",
                  false},
                 {"scale_channels", "^; const f32[6]; const f32[6]", NULL, false}}}},
    {"an epilogue may read its anchor twice",
     1,
     {.layers = {{"dense", "f32[7, 11]; const f32[11, 13]", NULL, false},
                 {"sigmoid", "^", NULL, false},
                 {"mul", "#0; ^", NULL, false}}}},
    {"an output ends an epilogue",
     2,
     {.layers = {{"dense", "f32[7, 11]; const f32[11, 13]", NULL, true}, {"relu", "^", NULL, false}}}},
    {"a reshape and a transpose attach",
     1,
     {.layers = {{"dense", "f32[5, 11]; const f32[11, 12]", NULL, false},
                 {"reshape", "^", "shape = [5, 3, 4]", false},
                 {"transpose", "^", "order = [1, 0, 2], inverse = [1, 0, 2]", false}}}},
    {"transposes around a pooling cost no kernel",
     1,
     {.layers = {{"transpose", "f32[1, 9, 7, 5]", "order = [0, 3, 1, 2], inverse = [0, 2, 3, 1]", false},
                 {"max_pool", "^", "window = 2", false},
                 {"transpose", "^", "order = [0, 2, 3, 1], inverse = [0, 3, 1, 2]", false}}}},
    {"the parts of a concatenation are written in place",
     3,
     {.layers = {{"dense", "f32[3, 5]; const f32[5, 7]", NULL, false},
                 {"dense", "^; const f32[7, 2]", NULL, false},
                 {"concat", "#0; ^", "axis = 1", false},
                 {"dense", "^; const f32[9, 4]", NULL, false}}}},
    {"a tensor joined to itself is copied",
     2,
     {.layers = {{"dense", "f32[3, 5]; const f32[5, 7]", NULL, false},
                 {"concat", "^; ^", "axis = 0", false}}}},
    {"arithmetic is not repeated inside a reduction",
     2,
     {.layers = {{"exp", "f32[3, 5]", NULL, false}, {"dense", "^; f32[5, 7]", NULL, false}}}},
    {"maps fuse with each other",
     1,
     {.layers = {{"exp", "f32[3, 1, 5]", NULL, false},
                 {"tanh", "^", NULL, false},
                 {"sub", "#0; ^", NULL, false},
                 {"slice", "^", "shape = [3, 1, 2], step = [1, 1, 2]", false}}}},
    {"a constant output is copied", 1, {.layers = {{"relu", "const f32[3, 5]", NULL, false}}}},
    {"a scalar", 1, {.layers = {{"mul", "f32[]; f32[]", NULL, false}}}},
    {"an empty reduction gives its identity",
     1,
     {.layers = {{"dense", "f32[3, 0]; f32[0, 2]", NULL, false}}}},
    {"an empty result needs no kernel", 0, {.layers = {{"dense", "f32[0, 3]; f32[3, 2]", NULL, false}}}},
};

static const char plain_rules[] = "schedule matmul on cpu, cuda, opencl {}\n"
                                  "schedule conv on cpu, cuda, opencl { algorithm gemm }\n"
                                  "schedule conv_transpose on cpu, cuda, opencl { algorithm gemm }\n";

BACK_END_TEST(neighbours_fuse) {
  for (int i = 0; i < HD_COUNT(fusions); i++) {
    test_network network = fusions[i].network;
    network.schedule = plain_rules;
    hd_subject_push(cx, fusions[i].about);
    int launches = check_network(cx, bench, &network);
    if (bench->device && launches != fusions[i].kernels)
      hd_raise(cx, HD_INTERNAL, "it has %d launches", launches);
    hd_subject_pop(cx);
  }
}

BACK_END_TEST(built_in_schedules_fit_whatever_is_fused) {
  for (int i = 0; i < HD_COUNT(fusions); i++) {
    hd_subject_push(cx, fusions[i].about);
    check_network(cx, bench, &fusions[i].network);
    hd_subject_pop(cx);
  }
}

BACK_END_TEST(built_in_schedules_fit_awkward_extents) {
  static const test_network network = {
      .layers = {{"conv", "f32[2, 3, 11, 17]; const f32[20, 3, 5, 5]",
                  "stride = 2, before = 2, after = [1, 2]", false},
                 {"conv", "^; const f32[20, 1, 3, 3]", "groups = 20, " PADDED, false},
                 {"conv", "^; const f32[72, 20, 3, 3]", PADDED, false},
                 {"conv", "^; const f32[10, 36, 3, 3]", "groups = 2, stride = 2", true},
                 {"conv_transpose", "^; const f32[10, 1, 3, 3]", "stride = 2", true},
                 {"global_average_pool", "#2", NULL, false},
                 {"reshape", "^", "shape = [2, 72]", false},
                 {"dense", "^; const f32[301, 72]", "transposed = true", true},
                 {"tanh", "^", NULL, false},
                 {"softmax", "^", "axis = 1", true},
                 {"batch_matmul", "f32[2, 19, 530]; f32[2, 530, 21]", NULL, false}}};
  check_network(cx, bench, &network);
}

BACK_END_TEST(a_chain_is_one_kernel) {
  test_network network = {.layers = {{"conv", "f32[1, 3, 13, 9]; const f32[5, 3, 3, 3]", PADDED, false},
                                     {"sub", "^; const f32[5, 1, 1]", NULL, false},
                                     {"max_pool", "^", "window = 3, stride = 2, " PADDED, false}},
                          .schedule =
                              "define plain() {}\n"
                              "schedule conv > pool: max_pool on cpu, cuda, opencl when pool_R[0] == 3 {\n"
                              "  use plain() on conv\n"
                              "  use plain() on pool\n"
                              "  pool.y.reorder(c, p[1], p[0], n)\n"
                              "  conv.y.compute_at(pool.y, p[0]).store_at(pool.y, n).fold_storage(p[0], 4)\n"
                              "}\n"};
  int launches = check_network(cx, bench, &network);
  assert_true(launches == 1 || !bench->device);
  const char *loops = network_loops(cx, &bench->target, &network);
  assert_non_null(strstr(loops, "f32[220]")); // four rows of the convolution, and not thirteen
  assert_non_null(strstr(loops, "||"));       // the test for rows that are new
}

BACK_END_TEST(rows_that_a_slice_drops_are_not_computed) {
  test_network network = {.layers = {{"dense", "f32[35, 4]; const f32[4, 6]", NULL, false},
                                     {"reshape", "^", "shape = [7, 5, 6]", false},
                                     {"transpose", "^", "order = [1, 0, 2], inverse = [1, 0, 2]", false},
                                     {"add", "^; const f32[7, 1]", NULL, false},
                                     {"layer_norm", "^; const f32[6]; const f32[6]", "axis = 2", false},
                                     {"dense", "^; const f32[6, 6]", NULL, false},
                                     {"add", "#3; ^", NULL, false},
                                     {"mul", "^; f32[5, 1, 6]", NULL, false},
                                     {"slice", "^", "shape = [5, 2, 6], start = [0, 3, 0]", false}}};
  check_network(cx, bench, &network);
  assert_null(strstr(network_loops(cx, &bench->target, &network), "f32[210]"));
  network.layers[3].is_output = true;
  check_network(cx, bench, &network);
}

BACK_END_TEST(a_product_with_a_transposed_factor_stores_whole_rows) {
  test_network network = {
      .layers = {{"transpose", "f32[2, 40, 8]", "order = [0, 2, 1], inverse = [0, 2, 1]", false},
                 {"batch_matmul", "f32[2, 5, 8]; ^", NULL, false},
                 {"softmax", "^", "axis = 2", false}}};
  check_network(cx, bench, &network);
  const char *turned = strstr(network_loops(cx, &bench->target, &network), "# \"layer2");
  network.layers[0] = (test_layer){"relu", "f32[2, 8, 40]", NULL, false};
  assert_non_null(turned);
  assert_non_null(strstr(network_loops(cx, &bench->target, &network), turned));
}

#define ON_EACH(test)                                                                                        \
  ON("sse4", test), ON("avx2", test), ON("avx512", test), ON("neon", test), ON("opencl", test),              \
      ON("opencl-cpu", test), ON("cuda", test), ON("sm_80", test)

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {ON_EACH(neighbours_fuse),
                                     ON_EACH(built_in_schedules_fit_whatever_is_fused),
                                     ON_EACH(built_in_schedules_fit_awkward_extents),
                                     ON_EACH(a_chain_is_one_kernel),
                                     ON_EACH(a_product_with_a_transposed_factor_stores_whole_rows),
                                     ON("sse2", rows_that_a_slice_drops_are_not_computed),
                                     ON("neon", rows_that_a_slice_drops_are_not_computed)};
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
