// A schedule changes speed and never meaning: random schedules of many ops, at awkward extents, must give the
// interpreter's values, whether sizes are fixed or vary. HEDDLE_TEST_SEEDS=FIRST:COUNT runs other seeds, and
// a first argument filters the back ends.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/networks.h"
#include "tests/support/op_runner.h"
#include "tests/support/random_schedule.h"

static const char own_ops[] =
    "op blur(x[H, W]) -> y[H, W] {\n"
    "  R = 3\n"
    "  across[j < H + 2, w] = sum(r) x[j - 1, w + r - 1] outside 0\n"
    "  y[h, w] = across[h, w] + 2 * across[h + 1, w] + across[h + 2, W - 1 - w]\n"
    "}\n"
    "op zoom(x[H, W]) -> y[P, Q] {\n"
    "  P = 3 * H\n  Q = 2 * W\n  R = 3\n"
    "  twice[h, w] = 2 * x[h, w]\n"
    "  y[p, q] = sum(r) twice[min(p / 3 + r, H - 1), q / 2]\n"
    "}\n"
    "op moments(x[A, T]) -> y[A, TWO] {\n"
    "  TWO = 2\n"
    "  y[a, two] = x[a, two]\n"
    "  for t {\n    y[a, 0] = y[a, 1] * 0.5 + x[a, t]\n    y[a, 1] = y[a, 0]\n  }\n"
    "}\n"
    "reduction spread(count = 0, mean = 0, squares = 0) {\n"
    "  count = a.count + b.count\n"
    "  weight = b.count / max(count, 1)\n"
    "  mean = a.mean + (b.mean - a.mean) * weight\n"
    "  squares = a.squares + b.squares + square(b.mean - a.mean) * a.count * weight\n"
    "}\n"
    "op whiten(x[A, C...]) -> y[A, C...] {\n"
    "  s[a] = spread(c) (1.0, x[a, c], 0)\n"
    "  y[a, c] = (x[a, c] - s[a].mean) / sqrt(s[a].squares / s[a].count + 1)\n"
    "}\n"
    "reduction scaled(peak = -1e30, total = 0, mixed = 0) {\n"
    "  peak = max(a.peak, b.peak)\n"
    "  total = a.total * exp(a.peak - peak) + b.total * exp(b.peak - peak)\n"
    "  mixed = a.mixed * exp(a.peak - peak) + b.mixed * exp(b.peak - peak)\n"
    "}\n"
    "op attend(x[M, K], w[K, N]) -> y[M, N] {\n"
    "  s[m, n] = scaled(k) (x[m, k], 1, w[k, n])\n"
    "  y[m, n] = s[m, n].mixed / s[m, n].total\n"
    "}\n";

// In operands and attributes, each capital letter from A to F stands for one random extent, and S and P for a
// stride and a padding.
static const struct {
  const char *op, *algorithm, *operands, *attributes;
} subjects[] = {
    {"conv", "direct", "f32[2, A, 7, 9]; f32[B, A, 3, 2]", "stride = S, before = [P, 1], after = P"},
    {"conv", "gemm", "f32[1, A, 9, 5]; f32[B, A, 2, 3]", "stride = [1, S], before = P, after = [1, P]"},
    {"conv", "gemm", "f32[S, 8, 11]; f32[12, 4, 3]", "groups = 2, dilation = S, before = P"},
    {"conv", "direct", "f32[1, 5, A, B]; f32[5, 1, 3, 3]", "groups = 5, stride = S, before = 1, after = 1"},
    {"conv_transpose", "gemm", "f32[1, A, 3, B]; f32[A, C, 3, 4]", "stride = [2, S], before = [P, 0]"},
    {"dense", NULL, "f32[A, 16]; f32[16, 12]", ""},
    {"dense", NULL, "f32[A, B, C]; f32[D, C]", "transposed = true"},
    {"batch_matmul", NULL, "f32[3, A, B]; f32[3, B, C]", ""},
    {"max_pool", NULL, "f32[1, A, 8, 11]", "window = 3, stride = S, before = P, after = 1, ceil_mode = true"},
    {"average_pool", NULL, "f32[2, A, 10, 7]", "window = [2, 3], stride = S, before = [0, P]"},
    {"softmax", NULL, "f32[A, B, C]", "axis = 1, count = S"},
    {"layer_norm", NULL, "f32[A, 13]; f32[13]; f32[13]", "axis = 1"},
    {"lrn", NULL, "f32[1, A, B]", "size = 5, alpha = 0.5"},
    {"reduce_sum", NULL, "i32[A, B, C]", "axis = P"},
    {"cumulative_sum", NULL, "f32[A, B, C]", "axis = P"},
    {"scatter_rows", NULL, "f32[4, A]; i64[B]; f32[B, A]", "how = \"add\""},
    {"gather", NULL, "f16[A, 4, B]; i32[C]", "axis = 1"},
    {"blur", NULL, "f32[A, B]", ""},
    {"zoom", NULL, "f32[A, B]", ""},
    {"moments", NULL, "f32[A, 7]", ""},
    {"whiten", NULL, "f32[A, B, C]", ""},
    {"attend", NULL, "f32[A, B]; f32[B, C]", ""},
    {"log_softmax", NULL, "f32[A, B, C]", "axis = 1, count = S"},
    {"arg_extreme", NULL, "i8[A, 37, B]", "axis = 1, smallest = S - 1, last = P"},
};

typedef struct {
  const workbench *bench;
  uint64_t seed;
  test_network network;
} trial;

// Keeps the letters that are in `kept`.
static const char *fill_in(hd_context *cx, const char *pattern, const int64_t *numbers, const char *kept) {
  const char *text = "";
  for (const char *c = pattern; *c; c++)
    text = *c >= 'A' && *c <= 'S' && !strchr(kept, *c) ? hd_format(cx, "%s%d", text, (int)numbers[*c - 'A'])
                                                       : hd_format(cx, "%s%c", text, *c);
  return text;
}

// Makes some of the extents the capacities of sizes that vary.
static void vary_sizes(hd_context *cx, uint64_t *seed, const char *operands, const int64_t *numbers,
                       test_network *network) {
  hd_text letters = {.cx = cx}, ranges = {.cx = cx};
  for (int letter = 'A'; letter <= 'F'; letter++) {
    if (!strchr(operands, letter) || !random_between(seed, 0, 3)) continue;
    hd_text_add(&letters, "%c", letter);
    hd_text_item(&ranges, hd_format(cx, "%c = [1, %d]", letter, (int)numbers[letter - 'A']));
  }
  network->layers[0].operands = fill_in(cx, operands, numbers, hd_text_string(&letters));
  network->sizes = hd_text_string(&ranges);
}

static void run_trial(hd_context *cx, void *state) {
  trial *t = state;
  uint64_t seed = t->seed;
  int subject = (int)(seed % HD_COUNT(subjects));
  int64_t numbers['S' - 'A' + 1];
  for (int i = 0; i < HD_COUNT(numbers); i++) numbers[i] = random_between(&seed, 1, 13);
  numbers['S' - 'A'] = random_between(&seed, 1, 2);
  numbers['P' - 'A'] = random_between(&seed, 0, 2);
  const char *op = subjects[subject].op, *algorithm = subjects[subject].algorithm;
  const char *operands = fill_in(cx, subjects[subject].operands, numbers, ""),
             *attributes = fill_in(cx, subjects[subject].attributes, numbers, "");

  hd_chooser chooser = algorithm_chooser(algorithm);
  const hd_instance *instance =
      instantiate_text(cx, library_with(cx, own_ops), op, operands, attributes, &chooser);
  const char *directives = random_directives(cx, &seed, instance, t->bench->target.api != HD_CPU);
  t->network = (test_network){{{op, operands, attributes, false}}, .ops = own_ops};
  t->network.schedule = hd_format(
      cx, "schedule matmul on cpu, cuda, opencl {}\nschedule %s on cpu, cuda, opencl {\n  %s%s\n%s}\n", op,
      algorithm ? "algorithm " : "", algorithm ? algorithm : "", directives);
  const char *last = strrchr(operands, ';');
  if (t->seed / HD_COUNT(subjects) % 2)
    vary_sizes(cx, &seed, subjects[subject].operands, numbers, &t->network);
  else if (last && random_between(&seed, 0, 1))
    t->network.layers[0].operands =
        hd_format(cx, "%.*s; const%s", (int)(last - operands), operands, last + 1);
  if (random_between(&seed, 0, 1)) t->network.layers[1] = (test_layer){.op = "add", .operands = "^; ^"};
  check_network(cx, t->bench, &t->network);
}

BACK_END_TEST(random_schedules_give_the_interpreters_values) {
  // A driver takes far longer over a kernel than LLVM does.
  unsigned long first = 0, count = bench->target.api == HD_CPU ? 150 : 40, refused = 0;
  char *end = getenv("HEDDLE_TEST_SEEDS");
  if (end) first = strtoul(end, &end, 10);
  if (end && *end == ':') count = strtoul(end + 1, NULL, 10);
  first += (unsigned long)bench->target.vector_bytes * 100000;
  for (trial t = {bench, .seed = first}; t.seed < first + count; t.seed++) {
    hd_context *own = hd_context_create();
    hd_status status = hd_protect(own, run_trial, &t);
    // The writer does not know extents or every rule, but a refusal must at least say where the fault is.
    bool is_refusal =
        hd_status_code(status) == HD_INVALID && strstr(hd_status_message(status), "test.sched:");
    if (status && (!is_refusal || getenv("HEDDLE_TEST_VERBOSE")))
      print_message("seed %lu: %s\n%s(%s; %s)\n%s", (unsigned long)t.seed, hd_status_message(status),
                    t.network.layers[0].op, t.network.layers[0].operands, t.network.layers[0].attributes,
                    is_refusal ? "" : t.network.schedule);
    bool has_failed = status && !is_refusal;
    refused += is_refusal;
    hd_status_free(status);
    hd_context_destroy(own);
    assert_false(has_failed);
  }
  print_message("%lu of %lu schedules were legal\n", count - refused, count);
  assert_true(refused <= count / 5);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON("avx2", random_schedules_give_the_interpreters_values),
      ON("avx512", random_schedules_give_the_interpreters_values),
      ON("neon", random_schedules_give_the_interpreters_values),
      ON("opencl", random_schedules_give_the_interpreters_values),
      ON("cuda", random_schedules_give_the_interpreters_values),
      ON("sm_80", random_schedules_give_the_interpreters_values),
  };
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
