// One plan must give the interpreter's values at every size in its range, whatever lies past the live sizes.
// The networks are random. HEDDLE_TEST_SEEDS=FIRST:COUNT runs other seeds, and a first argument filters the
// back ends.
#include <stdlib.h>
#include <string.h>

#include "tests/support/networks.h"

// ---- Random networks ----

// Each piece takes the result so far, which `@` stands for, and keeps its rank and its fixed axis. `$n` is
// the piece's own layer n.
typedef struct {
  test_layer layers[7];
} piece;

// On [B, T, 32].
static const piece token_pieces[] = {
    {{{"dense", "@; const f32[32, 32]", NULL, false}}},
    {{{"dense", "@; const f32[32, 528]", NULL, false},
      {"tanh", "^", NULL, false},
      {"dense", "^; const f32[528, 32]", NULL, false}}},
    {{{"layer_norm", "@; const f32[32]; const f32[32]", "axis = 2", false}}},
    {{{"softmax", "@", "axis = 1", false}}},
    {{{"cumulative_sum", "@", "axis = 1, reverse = true", false}}},
    {{{"reduce_mean", "@", "axis = 1, keep = true", false}, {"add", "@; ^", NULL, false}}},
    {{{"reduce_max", "@", "axis = 0, count = 2, keep = true", false}, {"add", "@; ^", NULL, false}}},
    {{{"slice", "const f32[64, 32]", "shape = [T, 32]", false}, {"add", "@; ^", NULL, false}}},
    {{{"slice", "@", "shape = [B, T, 32], start = [0, T - 1, 0], step = [1, -1, 1]", false}}},
    {{{"reshape", "@", "shape = [B * T, 32]", false},
      {"dense", "^; const f32[32, 32]", NULL, false},
      {"reshape", "^", "shape = [B, T, 32]", false}}},
    {{{"relu", "@", NULL, false},
      {"neg", "@", NULL, false},
      {"concat", "$0; $1", "axis = 1", true},
      {"slice", "^", "shape = [B, T, 32], step = [1, 2, 1]", false}}},
    {{{"reshape", "@", "shape = [B, T, 2, 16]", false},
      {"transpose", "$0", "order = [0, 2, 1, 3], inverse = [0, 2, 1, 3]", false},
      {"transpose", "$0", "order = [0, 2, 3, 1], inverse = [0, 3, 1, 2]", false},
      {"batch_matmul", "$1; $2", NULL, false},
      {"softmax", "^", "axis = 3", false},
      {"batch_matmul", "^; $1", NULL, true},
      {"tanh", "@", NULL, false}}},
};

// On [B, 16, any, any].
static const piece picture_pieces[] = {
    {{{"conv", "@; const f32[16, 16, 3, 3]", "before = 1, after = 1", false}, {"relu", "^", NULL, false}}},
    {{{"conv", "@; const f32[16, 16, 3, 3]", "stride = 2, before = 1, after = 1", false}}},
    {{{"conv", "@; const f32[16, 1, 3, 3]", "groups = 16, before = 1, after = 1", false}}},
    {{{"conv", "@; const f32[16, 16, 1, 1]", NULL, false}, {"add", "^; @", NULL, false}}},
    {{{"conv_transpose", "@; const f32[16, 16, 2, 2]", "stride = 2", false}}},
    {{{"max_pool", "@", "window = 3, stride = 2, before = 1, after = 1", false}}},
    {{{"average_pool", "@", "window = 3, before = 1, after = 1", false}}},
    {{{"global_average_pool", "@", NULL, false}, {"add", "@; ^", NULL, false}}},
    {{{"pad_reflect", "@", "axis = 3, before = 1, after = 2", false}}},
    {{{"upsample", "@", "factor = [1, 1, 2, 1]", false}}},
    {{{"relu", "@", NULL, false},
      {"concat", "^; @", "axis = 1", false},
      {"conv", "^; const f32[16, 32, 1, 1]", NULL, false}}},
};

static const char *connect(hd_context *cx, const char *operands, int first) {
  hd_text text = {.cx = cx};
  for (const char *c = operands; *c; c++) {
    if (*c == '@')
      hd_text_add(&text, "#%d", first - 1);
    else if (*c == '$')
      hd_text_add(&text, "#%d", first + *++c - '0');
    else
      hd_text_add(&text, "%c", *c);
  }
  return hd_text_string(&text);
}

static test_network random_network(hd_context *cx, uint64_t seed) {
  bool has_tokens = seed % 2;
  test_network network = {{{"identity", has_tokens ? "f32[B, T, 32]" : "f32[B, 16, T, U]", NULL, false}},
                          .ops = NULL};
  hd_text sizes = {.cx = cx};
  for (const char *name = has_tokens ? "BT" : "BTU"; *name; name++) {
    int most = (int)random_between(&seed, 1, *name == 'B' ? 4 : has_tokens ? 64 : 20);
    int least = random_between(&seed, 0, 3) ? 1 : (int)random_between(&seed, 1, most);
    hd_text_item(&sizes, hd_format(cx, "%c = [%d, %d]", *name, least, most));
  }
  network.sizes = hd_text_string(&sizes);
  for (int count = 1, pieces = 0; pieces < 3; pieces++) {
    const piece *next = has_tokens ? &token_pieces[random_between(&seed, 0, HD_COUNT(token_pieces) - 1)]
                                   : &picture_pieces[random_between(&seed, 0, HD_COUNT(picture_pieces) - 1)];
    int length = 0;
    while (length < HD_COUNT(next->layers) && next->layers[length].op) length++;
    for (int i = 0; i < length && count + length <= MAX_TEST_LAYERS; i++) {
      network.layers[count + i] = next->layers[i];
      network.layers[count + i].operands = connect(cx, next->layers[i].operands, count);
    }
    if (count + length <= MAX_TEST_LAYERS) count += length;
  }
  return network;
}

typedef struct {
  const workbench *bench;
  uint64_t seed;
  test_network network;
} trial;

static void run_trial(hd_context *cx, void *state) {
  trial *t = state;
  t->network = random_network(cx, t->seed);
  if (t->bench->device)
    check_network(cx, t->bench, &t->network);
  else
    simulate_network(cx, &t->bench->target, &t->network);
}

BACK_END_TEST(random_networks_give_the_interpreters_values_at_every_size) {
  unsigned long first = 0, count = bench->target.api == HD_CPU ? 40 : 12, failures = 0;
  char *end = getenv("HEDDLE_TEST_SEEDS");
  if (end) first = strtoul(end, &end, 10);
  if (end && *end == ':') count = strtoul(end + 1, NULL, 10);
  for (trial t = {bench, .seed = first}; t.seed < first + count; t.seed++) {
    hd_context *own = hd_context_create();
    hd_status status = hd_protect(own, run_trial, &t);
    if (status)
      print_message("seed %lu, %s: %s\n", (unsigned long)t.seed, t.network.sizes, hd_status_message(status));
    for (const test_layer *layer = t.network.layers;
         status && layer < t.network.layers + MAX_TEST_LAYERS && layer->op; layer++)
      print_message("  %s(%s; %s)\n", layer->op, layer->operands, layer->attributes ? layer->attributes : "");
    failures += status != NULL;
    hd_status_free(status);
    hd_context_destroy(own);
  }
  assert_int_equal(failures, 0);
}

// ---- Sizes of 0 ----

BACK_END_TEST(an_empty_part_leaves_the_other_whole) {
  check_network(cx, bench,
                &(test_network){{{"concat", "f32[2, P, 8]; f32[2, T, 8]", "axis = 1", true},
                                 {"softmax", "^", "axis = 1", true},
                                 {"reduce_sum", "f32[3, P]", "axis = 1", false}},
                                .sizes = "P = [0, 37], T = [1, 5]"});
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON("avx2", random_networks_give_the_interpreters_values_at_every_size),
      ON("avx512", random_networks_give_the_interpreters_values_at_every_size),
      ON("neon", random_networks_give_the_interpreters_values_at_every_size),
      ON("opencl", random_networks_give_the_interpreters_values_at_every_size),
      ON("cuda", random_networks_give_the_interpreters_values_at_every_size),
      ON("sm_80", random_networks_give_the_interpreters_values_at_every_size),
      ON_CPUS(an_empty_part_leaves_the_other_whole),
      ON("opencl", an_empty_part_leaves_the_other_whole),
      ON("cuda", an_empty_part_leaves_the_other_whole),
  };
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
