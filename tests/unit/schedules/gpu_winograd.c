// Winograd's algorithm by the schedules for GPUs, against the interpreter.
#include <string.h>

#include "tests/support/networks.h"

// The first has tiles of 4 by 4, and the second, with fewer pixels, of 2 by 2. Both overhang.
static const test_network layers = {
    .layers = {{"conv", "f32[2, 64, 15, 13]; const f32[66, 64, 3, 3]", "before = 1, after = [1, 2]", false},
               {"relu", "^", NULL, true},
               {"conv", "f32[1, 65, 9, 11]; const f32[64, 65, 3, 3]", NULL, true}}};

BACK_END_TEST(a_convolution_takes_three_launches) {
  bench->target.is_gpu = true;
  if (bench->target.api == HD_OPENCL) bench->target.units = 1; // for which these layers are large
  const char *first = strstr(network_loops(cx, &bench->target, &layers), "[winograd.a]");
  assert_true(first && strstr(first + 1, "[winograd.a]"));
  check_network(cx, bench, &layers);
}

BACK_END_TEST(tensor_cores_keep_the_plain_product) {
  test_network network = layers;
  network.precision = HD_PRECISION_TF32;
  assert_null(strstr(network_loops(cx, &bench->target, &network), "winograd"));
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON("opencl", a_convolution_takes_three_launches),
      ON("sm_90", a_convolution_takes_three_launches),
      ON("cuda", a_convolution_takes_three_launches),
      ON("sm_80", tensor_cores_keep_the_plain_product),
  };
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
