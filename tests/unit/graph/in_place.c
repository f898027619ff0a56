// Outputs that replace inputs: random networks give the interpreter's values, and nothing is copied
// needlessly.
#include <string.h>

#include "tests/support/networks.h"
#include "tests/support/op_runner.h"

enum { TRIALS = 40, OPENCL_TRIALS = 6 }; // whose compiler is slow

static const char ops[] =
    "op descend(w[I, J], g[I, J]) -> y[I, J] replaces w { y[i, j] = w[i, j] - 0.5 * g[j, i] }\n"
    // The declarations of the next three cannot hold, so their results need memory of their own.
    "op mirror(x[I, J], g[I, J]) -> y[I, J] replaces x { y[i, j] = x[I - 1 - i, j] + g[i, j] }\n"
    "op reread(x[I, J], g[I, J]) -> y[I, J] replaces x {\n"
    "  y[i, j] = x[i, j]\n"
    "  for u < I { y[u, j] = x[I - 1 - u, j] - g[u, j] }\n"
    "}\n"
    "op tell(x[I, J], g[I, J]) -> z[I, J], y[I, J] replaces x {\n"
    "  y[i, j] = x[i, j] + 1\n"
    "  z[i, j] = x[i, j] * y[i, j] + g[i, j]\n"
    "}\n"
    "op momentum(w[I, J], m[I, J]) -> y[I, J] replaces w, n[I, J] replaces m {\n"
    "  n[i, j] = 0.5 * m[i, j] + 1\n"
    "  y[i, j] = w[i, j] - n[i, j]\n"
    "}\n"
    // Its definition allows the update, but the algorithm that its rule picks does not.
    "op detour(x[I, J], g[I, J]) -> y[I, J] replaces x {\n"
    "  algorithm direct { y[i, j] = x[i, j] + g[i, j] }\n"
    "  algorithm round { y[i, j] = (sum(k < I) (k == i) * x[k, j]) + g[i, j] }\n"
    "}\n"
    "op top(x[I, J]) -> y[J, J] { y[i < J, j] = x[i, j] + x[I - 1 - i, j] }\n";

static const char schedule[] = "schedule detour on cpu, cuda, opencl {\n  algorithm round\n}\n";

// Every result is a square of one size, so that any layer can take any earlier one's.
static test_network random_network(hd_context *cx, uint64_t seed) {
  static const char *const binary[] = {"descend", "mirror", "reread", "tell", "momentum", "detour", "add"};
  test_network network = {.ops = ops, .schedule = schedule};
  int size = (int)random_between(&seed, 4, 37), last = -1; // the latest layer
  const char *square = hd_format(cx, "f32[%d, %d]", size, size);
  int squares[MAX_TEST_LAYERS] = {0}, known = 1; // the layers but for concatenations
  network.layers[++last] = (test_layer){"tanh", square, NULL, false};
  for (int count = (int)random_between(&seed, 4, MAX_TEST_LAYERS - 2); last < count;) {
    const char *x =
        hd_format(cx, "#%d", squares[known - (known > 1 && !random_between(&seed, 0, 3) ? 2 : 1)]);
    int other = (int)random_between(&seed, -3, known - 1);
    const char *g = other < 0 ? square : hd_format(cx, "#%d", squares[other]);
    test_layer layer = {.operands = hd_format(cx, "%s; %s", x, g)};
    switch (random_between(&seed, 0, 8)) {
    case 0:
      layer =
          (test_layer){"scatter_rows", hd_format(cx, "%s; i64[%d]; %s", x, size, g), "how = \"add\"", false};
      break;
    case 1:
      layer =
          (test_layer){"scatter_elements", hd_format(cx, "%s; i64[2, 3]; f32[2, 3]", x), "axis = 1", false};
      break;
    case 2: layer = (test_layer){"transpose", x, "order = [1, 0], inverse = [1, 0]", false}; break;
    case 4:
      layer = (test_layer){"overwrite_run", hd_format(cx, "%s; f32[%d, 1]; i64[%d]", x, size, size),
                           "axis = 1, circular = 0", false};
      break;
    case 3:
      network.layers[++last] = (test_layer){"concat", layer.operands, "axis = 0", false};
      layer = (test_layer){"top", "^", NULL, false};
      break;
    default: layer.op = binary[random_between(&seed, 0, HD_COUNT(binary) - 1)];
    }
    layer.is_output = !random_between(&seed, 0, 7);
    network.layers[++last] = layer;
    squares[known++] = last;
  }
  return network;
}

BACK_END_TEST(random_updates_give_the_interpreters_values) {
  for (uint64_t seed = 0; seed < (bench->target.api == HD_OPENCL ? OPENCL_TRIALS : TRIALS); seed++) {
    test_network network = random_network(cx, seed);
    hd_subject_push(cx, hd_format(cx, "seed %d", (int)seed));
    if (bench->device)
      check_network(cx, bench, &network);
    else
      simulate_network(cx, &bench->target, &network);
    hd_subject_pop(cx);
  }
}

// Only the copy has a loop over the 50 rows. The other size leaves a tail.
BACK_END_TEST(a_scatter_copies_only_what_is_read_later) {
  for (int is_read_later = 0; is_read_later < 2; is_read_later++) {
    test_network network = {{{"tanh", "f32[50, 77]", NULL, false},
                             {"scatter_rows", "^; i64[3]; f32[3, 77]", NULL, false},
                             {"add", is_read_later ? "^; #0" : "^; ^", NULL, false}},
                            .ops = NULL};
    check_network(cx, bench, &network);
    const char *loops = network_loops(cx, &bench->target, &network);
    assert_int_equal(strstr(loops, " in 0..50 {") != NULL, is_read_later);
  }
}

BACK_END_TEST(an_algorithm_that_reads_other_elements_gets_a_copy) {
  test_network network = {{{"tanh", "f32[9, 9]", NULL, true},
                           {"descend", "^; f32[9, 9]", NULL, false},
                           {"reduce_sum", "^", "axis = 0", true},
                           {"detour", "#1; f32[9, 9]", NULL, false}},
                          .ops = ops,
                          .schedule = schedule};
  assert_int_equal(check_network(cx, bench, &network), 5);
}

static void parse(hd_context *cx, void *text) {
  library_with(cx, text);
}

static void a_declaration_names_an_input_of_its_own(void **state) {
  (void)state;
  expect_raise(parse, "op f(x[I]) -> y[I] replaces w { y[i] = x[i] }",
               "1:29: f has no tensor 'w' to replace");
  expect_raise(parse, "op f(x[I]) -> y[I] replaces x, z[I] replaces x { y[i] = x[i] }",
               "'y' replaces 'x' already");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON("sse2", random_updates_give_the_interpreters_values),
      ON("neon", random_updates_give_the_interpreters_values),
      ON("opencl", random_updates_give_the_interpreters_values),
      ON("cuda", random_updates_give_the_interpreters_values),
      ON("sm_90", random_updates_give_the_interpreters_values),
      ON_ALL(a_scatter_copies_only_what_is_read_later),
      ON_CPUS(an_algorithm_that_reads_other_elements_gets_a_copy),
      cmocka_unit_test(a_declaration_names_an_input_of_its_own),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
