// The kernels of a language model that decodes, at fixed sizes and at sizes that vary.
#include <string.h>

#include "runtime/capabilities.h"
#include "tests/support/attention.h"

#define LAYER(op, operands, attributes)                                                                      \
  { op, operands, attributes, false }

// Checks the values, and gives the number of launches.
static int launches_of(hd_context *cx, const workbench *bench, const test_network *network) {
  if (bench->device) return check_network(cx, bench, network);
  simulate_network(cx, &bench->target, network);
  return (int)network_plan(cx, &bench->target, network)->launch_count;
}

// ---- Attention ----

BACK_END_TEST(few_queries_divide_the_keys) {
  static const attention_sizes trials[] = {
      {"f32", 2, 1, 301, 24, 20}, {"f16", 1, 4, 200, 64, 64}, {"bf16", 1, 7, 70, 20, 80}};
  for (int i = 0; i < HD_COUNT(trials); i++) {
    test_network network = attention_network(cx, trials[i], NULL);
    if (i == 0) turn_keys(cx, &network, trials[i]);
    if (i == 2) blank_rows(cx, &network, trials[i]);
    assert_int_equal(launches_of(cx, bench, &network), 2);
  }
}

#define GROUPED_ATTENTION(batch, tokens)                                                                     \
  LAYER("upsample", "f32[" batch ", 2, S, 16]", "factor = [1, 3, 1, 1]"),                                    \
      LAYER("transpose", "^", "order = [0, 1, 3, 2], inverse = [0, 1, 3, 2]"),                               \
      LAYER("batch_matmul", "f32[" batch ", 6, " tokens ", 16]; ^", NULL),                                   \
      LAYER("add", "^; f32[" batch ", 1, " tokens ", S]", NULL), LAYER("softmax", "^", "axis = 3"),          \
      LAYER("upsample", "f32[" batch ", 2, S, 16]", "factor = [1, 3, 1, 1]"),                                \
      LAYER("batch_matmul", "#4; ^", NULL)

BACK_END_TEST(a_cache_of_any_length_is_read_where_it_lies) {
  test_network network = {{GROUPED_ATTENTION("1", "1")}, .sizes = "S = [1, 300]"};
  assert_int_equal(launches_of(cx, bench, &network), 2);
  network = (test_network){{GROUPED_ATTENTION("B", "1")}, .sizes = "B = [2, 3], S = [1, 140]"};
  assert_int_equal(launches_of(cx, bench, &network), 2);
}

BACK_END_TEST(a_prompt_of_any_length_shares_its_keys) {
  const test_network network = {{GROUPED_ATTENTION("1", "T")}, .sizes = "T = [2, 20], S = [2, 70]"};
  assert_in_range(launches_of(cx, bench, &network), 1, 3);
}

// A loop of hints would mean that they cover more than the next part.
BACK_END_TEST(a_cpu_prefetches_one_part_of_each_head) {
  const test_network network = {{GROUPED_ATTENTION("1", "1")}, .sizes = "S = [1, 4000]"};
  const char *loops = network_loops(cx, &bench->target, &network);
  assert_non_null(strstr(loops, "prefetch "));
  assert_null(strstr(loops, "for line"));
}

BACK_END_TEST(a_cpu_takes_long_rows_in_parts) {
  static const attention_sizes trials[] = {{"f32", 2, 37, 301, 24, 22}, {"f16", 1, 70, 200, 16, 32}};
  bench->target.l2_bytes = 16384;
  for (int i = 0; i < HD_COUNT(trials); i++) {
    test_network network = attention_network(cx, trials[i], NULL);
    if (i == 0) blank_rows(cx, &network, trials[i]);
    assert_int_equal(launches_of(cx, bench, &network), 1);
    assert_non_null(strstr(network_loops(cx, &bench->target, &network), "sums_acc_mixed"));
  }
  const test_network network = {{GROUPED_ATTENTION("1", "T")}, .sizes = "T = [2, 20], S = [2, 200]"};
  check_network(cx, bench, &network);
  assert_non_null(strstr(network_loops(cx, &bench->target, &network), "sums_acc_mixed"));
}

// ---- Products ----

BACK_END_TEST(a_cpu_converts_16_bit_rows_once) {
  const test_network network = {.layers = {LAYER("dense", "f16[9, 40]; const f16[40, 130]", NULL)}};
  assert_int_equal(launches_of(cx, bench, &network), 2);
  assert_non_null(strstr(network_loops(cx, &bench->target, &network), "[wide]"));
}

#define NORM(type, rows, steps)                                                                              \
  LAYER("rms_norm", type "[" rows ", " steps "]; const " type "[" steps "]", "axis = 2")

BACK_END_TEST(a_norm_and_a_gate_join_their_products) {
  static const test_network networks[] = {
      {.layers = {NORM("f32", "1, 1", "72"), LAYER("dense", "^; const f32[72, 21]", NULL)}},
      {{NORM("f16", "B, 1", "576"), LAYER("dense", "^; const f16[40, 576]", "transposed = true"),
        LAYER("add", "^; f16[B, 1, 40]", NULL)},
       .sizes = "B = [2, 4]"},
      {.layers = {NORM("f32", "1, 2", "320"), LAYER("dense", "#0; const f32[320, 20]", NULL),
                  LAYER("dense", "#0; const f32[320, 20]", NULL), LAYER("swiglu", "#1; ^", NULL)}},
  };
  for (int i = 0; i < HD_COUNT(networks); i++) {
    int launches = launches_of(cx, bench, &networks[i]);
    if (bench->target.api != HD_CPU) assert_int_equal(launches, 1);
  }
}

BACK_END_TEST(a_product_turns_its_own_pairs) {
  const test_network network = {
      .layers = {NORM("f32", "2, 1", "64"), LAYER("dense", "^; const f32[64, 96]", NULL),
                 LAYER("add", "^; const f32[96]", NULL), LAYER("reshape", "^", "shape = [2, 1, 3, 32]"),
                 LAYER("transpose", "^", "order = [0, 2, 1, 3], inverse = [0, 2, 1, 3]"),
                 LAYER("rotate_pairs", "^; f32[2, 1, 16]; f32[2, 1, 16]", "interleaved = false")}};
  assert_int_equal(launches_of(cx, bench, &network), bench->target.api == HD_CPU ? 3 : 1);
}

// The ring of panels wraps, and the last panel and the last block hang over the weights.
BACK_END_TEST(large_weights_are_streamed_past_a_few_rows) {
  const test_network small = {
      .layers = {NORM("f16", "1, 1", "2624"), LAYER("dense", "^; const f16[2624, 20]", NULL)}};
  assert_int_equal(launches_of(cx, bench, &small), 1);
  if (!hd_target_can(&bench->target, HD_HAS_COPY_ENGINE)) return;
  assert_int_equal(network_plan(cx, &bench->target, &small)->launches[0].map_count, 1);
  const test_network large = {.layers = {LAYER("dense", "f16[2, 2112]; const f16[2112, 2004]", NULL)}};
  assert_non_null(strstr(network_loops(cx, &bench->target, &large), "weight_panel"));
  if (bench->device) check_network(cx, bench, &large);
}

// Of the network's largest constant.
static uint64_t key_of(hd_context *cx, const workbench *bench, test_network network) {
  network.shares_constants = true;
  const hd_plan *plan = network_plan(cx, &bench->target, &network);
  const hd_plan_buffer *largest = plan->buffers;
  for (uint32_t i = 0; i < plan->buffer_count; i++)
    if (plan->buffers[i].size > largest->size) largest = &plan->buffers[i];
  assert_int_not_equal(largest->key.low, 0);
  return largest->key.low;
}

#define HEAD LAYER("dense", "^; const f16[128, 32768]", NULL)

BACK_END_TEST(a_prompt_reads_the_weights_of_a_single_token) {
  if (bench->target.api != HD_CPU && !hd_target_can(&bench->target, HD_HAS_COPY_ENGINE)) skip();
  const test_network prompt = {{NORM("f16", "1, T", "128"), HEAD}, .sizes = "T = [2, 9]"};
  uint64_t key = key_of(cx, bench, prompt);
  assert_int_equal(key_of(cx, bench, (test_network){.layers = {NORM("f16", "1, 1", "128"), HEAD}}), key);
  assert_int_equal(
      key_of(cx, bench,
             (test_network){.layers = {NORM("f16", "1, 1", "128"), LAYER("relu", "^", NULL), HEAD}}),
      key);
  if (bench->target.api == HD_CPU) return;
  assert_int_equal(network_plan(cx, &bench->target, &prompt)->launches[1].map_count, 2);
  if (bench->device) check_network(cx, bench, &prompt);
}

BACK_END_TEST(a_norm_of_many_rows_is_one_launch) {
  const test_network network = {{NORM("f32", "2, T", "100")}, .sizes = "T = [2, 19]"};
  assert_int_equal(launches_of(cx, bench, &network), 1);
}

#define ON_FEW_CPUS(test) ON("avx2", test), ON("avx512", test), ON("neon", test)
#define EVERYWHERE(test) ON_FEW_CPUS(test), ON("opencl", test), ON("cuda", test), ON("sm_90", test)

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      EVERYWHERE(few_queries_divide_the_keys),
      ON("sm_75", few_queries_divide_the_keys),
      EVERYWHERE(a_cache_of_any_length_is_read_where_it_lies),
      EVERYWHERE(a_prompt_of_any_length_shares_its_keys),
      ON_FEW_CPUS(a_cpu_prefetches_one_part_of_each_head),
      ON_FEW_CPUS(a_cpu_takes_long_rows_in_parts),
      ON_FEW_CPUS(a_cpu_converts_16_bit_rows_once),
      EVERYWHERE(a_norm_and_a_gate_join_their_products),
      ON("sm_80", a_norm_and_a_gate_join_their_products),
      EVERYWHERE(a_product_turns_its_own_pairs),
      ON("cuda", large_weights_are_streamed_past_a_few_rows),
      ON("sm_90", large_weights_are_streamed_past_a_few_rows),
      ON("avx2", a_prompt_reads_the_weights_of_a_single_token),
      ON("cuda", a_prompt_reads_the_weights_of_a_single_token),
      ON("sm_90", a_prompt_reads_the_weights_of_a_single_token),
      EVERYWHERE(a_norm_of_many_rows_is_one_launch),
  };
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
