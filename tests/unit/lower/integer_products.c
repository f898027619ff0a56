// The integer intrinsics against the interpreter, exactly, with factors that reach the ends of their types.
#include <string.h>

#include "compiler/driver/targets.h"
#include "runtime/capabilities.h"
#include "tests/support/networks.h"

// About half of the values that `widen` gives are the least or the greatest of their type.
static const char ops[] = "op widen(x[M, K]; to = i8) -> y[M, K] {\n"
                          "  y[m, k] = cast(x[m, k] * 2 * cast(highest(to), f32), to)\n}\n"
                          "op whole_product(x[M, K], w[N, K]) -> y[M, N] {\n"
                          "  a[m, k] = x[m, k]\n"
                          "  b[n, k] = w[n, k]\n"
                          "  y[m, n] = sum(k) cast(a[m, k], i32) * cast(b[n, k], i32)\n}";

typedef struct {
  const char *a, *b; // types
  int steps;
  const char *rule;
} trial;

static test_network network_for(hd_context *cx, const trial *t) {
  return (test_network){
      .layers = {{"widen", hd_format(cx, "f32[37, %d]", t->steps), hd_format(cx, "to = %s", t->a), true},
                 {"widen", hd_format(cx, "const f32[45, %d]", t->steps), hd_format(cx, "to = %s", t->b),
                  false},
                 {"whole_product", "#0; #1", NULL, false}},
      .ops = ops,
      .schedule = hd_format(cx, "schedule whole_product on cpu, cuda {\n%s\n}", t->rule)};
}

static void check(hd_context *cx, const workbench *bench, const char *intrinsic, trial t) {
  test_network network = network_for(cx, &t);
  hd_subject_push(cx, hd_format(cx, "%s by %s, %d steps, under\n%s\n", t.a, t.b, t.steps, t.rule));
  assert_non_null(strstr(network_loops(cx, &bench->target, &network), hd_format(cx, "+= %s(", intrinsic)));
  if (!bench->device && bench->target.api == HD_CUDA) simulate_network(cx, &bench->target, &network);
  check_network(cx, bench, &network);
  hd_subject_pop(cx);
}

// ---- On the CPU ----

static const char *vector_rule(hd_context *cx, const char *intrinsic, int depth, int lanes, bool packs) {
  return hd_format(
      cx,
      "y.tile(n, m, no, mo, ni, mi, %d, 4).vectorize(ni).parallel(mo)\n"
      "acc.compute_at(y, no).split(k, ko, ki, %d).reorder(n, m, ki, ko).vectorize(n)\n"
      "   .tensorize(ki, %s)\n%s",
      lanes, 2 * depth, intrinsic,
      packs ? hd_format(cx, "b.compute_root().split(k, ko, ki, %d).reorder_storage(ki, n, ko)", depth) : "");
}

static void check_vectors(hd_context *cx, const workbench *bench, const char *intrinsic, const char *a,
                          const char *b, int depth) {
  // Vectors narrower and wider than the instruction; runs that are words in memory, and an odd count of
  // steps.
  static const struct {
    int lanes, steps;
    bool packs;
  } cases[] = {{8, 64, true}, {16, 36, true}, {24, 64, false}, {5, 31, true}, {1, 40, false}, {40, 12, true}};
  for (int i = 0; i < HD_COUNT(cases); i++)
    check(cx, bench, intrinsic,
          (trial){i % 2 ? b : a, i % 2 ? a : b, cases[i].steps,
                  vector_rule(cx, intrinsic, depth, cases[i].lanes, cases[i].packs)});
  check(cx, bench, intrinsic,
        (trial){a, b, 48,
                hd_format(cx,
                          "y.split(n, no, ni, 8).vectorize(ni)\n"
                          "acc.compute_at(y, ni).split(k, ko, ki, %d).tensorize(ki, %s)\n"
                          "a.compute_at(acc, ko).unroll(k)",
                          depth, intrinsic)});
}

BACK_END_TEST(pairs_of_i16_multiply) {
  check_vectors(cx, bench, "vpmaddwd", "i16", "i16", 2);
}

BACK_END_TEST(bytes_multiply_by_vnni) {
  check_vectors(cx, bench, "vpdpbusd", "u8", "i8", 4);
}

static hd_target target_named(hd_context *cx, const char *name) {
  hd_target target;
  hd_check(cx, hd_target_parse(name, &(hd_target){.api = HD_OPENCL}, &target));
  return target;
}

// Whatever the host, the object holds the instruction, in the width that the schedule asked for.
CONTEXT_TEST(vnni_compiles_on_any_host) {
  hd_target target = target_named(cx, "cpu:avx512vnni");
  test_network network = network_for(cx, &(trial){"u8", "i8", 64, vector_rule(cx, "vpdpbusd", 4, 16, true)});
  const hd_plan *plan = network_plan(cx, &target, &network);
  int found = 0;
  for (uint32_t i = 0; i < plan->module_count; i++) {
    const uint8_t *code = plan->modules[i].code;
    // EVEX.512.66.0F38.W0 50
    for (size_t at = 0; at + 5 <= plan->modules[i].size; at++)
      found += code[at] == 0x62 && (code[at + 1] & 7) == 2 && (code[at + 2] & 0x87) == 5 &&
               (code[at + 3] & 0x60) == 0x40 && code[at + 4] == 0x50;
  }
  assert_int_equal(found, 8); // four rows by two runs of steps
}

// ---- On CUDA ----

static const char *const byte_types[] = {"i8", "u8"};

#define SHARED_FACTORS                                                                                       \
  "a.compute_at(acc, ko).swizzle().cooperative()\nb.compute_at(acc, ko).swizzle().cooperative()"

#define WARP_TILES                                                                                           \
  "y.tile(n, m, no, mo, ni, mi, 24, 32).gpu_blocks(no, mo)\n"                                                \
  " .split(mi, mt, group, 8).split(ni, ni, lane, 2).split(ni, nt, member, 4)\n"                              \
  " .reorder(lane, nt, mt, member, group).gpu_threads(member, group).unroll(lane).unroll(nt).unroll(mt)\n"   \
  "acc.compute_at(y, member).split(k, ko, ki, 64).reorder(n, m, ki, ko).tensorize(ki, mma_m16n8k32)\n"

BACK_END_TEST(warps_multiply_bytes) {
  if (!hd_target_can(&bench->target, HD_HAS_MMA)) skip();
  for (int i = 0; i < 4; i++)
    check(cx, bench, "mma_m16n8k32",
          (trial){byte_types[i / 2], byte_types[i % 2], i ? 128 : 75, WARP_TILES SHARED_FACTORS});
}

BACK_END_TEST(a_warp_takes_bytes_from_its_registers) {
  if (!hd_target_can(&bench->target, HD_HAS_MMA)) skip();
  trial t = {"i8", "u8", 128,
             WARP_TILES
             "a.compute_at(acc, ko).split(m, mt, group, 8).split(k, k, e, 4).split(k, k, member, 4)\n"
             " .reorder(e, k, mt, member, group).gpu_threads(member, group).unroll(e).unroll(k).unroll(mt)\n"
             " .distribute()\n"
             "b.compute_at(acc, ko).cooperative()"};
  test_network network = network_for(cx, &t);
  assert_non_null(strstr(network_loops(cx, &bench->target, &network), "private a: i8["));
  check(cx, bench, "mma_m16n8k32", t);
}

#define THREAD_TILES                                                                                         \
  "y.tile(n, m, no, mo, ni, mi, 16, 16).gpu_blocks(no, mo).tile(ni, mi, nt, mt, ni, mi, 2, 2)\n"             \
  " .gpu_threads(nt, mt).unroll(ni).unroll(mi)\n"                                                            \
  "acc.compute_at(y, nt).split(k, ko, ki, 32).reorder(n, m, ki, ko)"

BACK_END_TEST(threads_multiply_bytes) {
  if (!hd_target_can(&bench->target, HD_HAS_DP4A)) skip();
  static const char *const rules[] = {THREAD_TILES ".tensorize(ki, dp4a)\n" SHARED_FACTORS,
                                      THREAD_TILES ".vectorize(n).tensorize(ki, dp4a)"};
  for (int i = 0; i < 8; i++)
    check(cx, bench, "dp4a",
          (trial){byte_types[i / 4], byte_types[i / 2 % 2], i % 3 ? 72 : 35, rules[i % 2]});
}

// ---- Mistakes ----

typedef struct {
  const char *target;
  trial trial;
  const char *expected;
} mistake;

static void lower_mistake(hd_context *cx, void *state) {
  const mistake *m = state;
  hd_target target = target_named(cx, m->target);
  test_network network = network_for(cx, &m->trial);
  network_loops(cx, &target, &network);
}

#define DOT(depth, intrinsic)                                                                                \
  "acc.compute_at(y, n).split(k, ko, ki, " #depth ").tensorize(ki, " #intrinsic ")"

static void a_mismatch_is_an_error(void **state) {
  (void)state;
  static const mistake mistakes[] = {
      {"cpu:sse4", {"i16", "i16", 8, DOT(2, vpmaddwd)}, "vpmaddwd needs an x86_64 cpu with avx2"},
      {"cpu:avx512", {"u8", "i8", 8, DOT(4, vpdpbusd)}, "a rule can test has_vnni"},
      {"cpu:avx2", {"i8", "i8", 8, DOT(4, dp4a)}, "dp4a needs cuda with sm >= 61"},
      {"cpu:avx512vnni", {"i8", "i8", 8, DOT(4, vpdpbusd)}, "does not take i8 by i8, only u8 by i8"},
      {"cpu:avx2", {"u16", "i16", 8, DOT(2, vpmaddwd)}, "does not take u16 by i16"},
      {"cpu:avx2", {"i16", "i16", 9, DOT(3, vpmaddwd)}, "a multiple of 2"},
      {"cpu:avx2",
       {"i16", "i16", 8, "acc.compute_root().split(k, ko, ki, 2).tensorize(ki, vpmaddwd)"},
       "its sums must be in registers"},
      {"cuda:sm_80", {"i8", "i8", 16, DOT(16, mma_m16n8k16)}, "no sum of products in f32"},
  };
  for (int i = 0; i < HD_COUNT(mistakes); i++)
    expect_raise(lower_mistake, (void *)&mistakes[i], mistakes[i].expected);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON("avx2", pairs_of_i16_multiply),
      ON("avx512", pairs_of_i16_multiply),
      ON("avx512vnni", bytes_multiply_by_vnni),
      cmocka_unit_test(vnni_compiles_on_any_host),
      ON("cuda", warps_multiply_bytes),
      ON("sm_80", warps_multiply_bytes),
      ON("cuda", a_warp_takes_bytes_from_its_registers),
      ON("sm_80", a_warp_takes_bytes_from_its_registers),
      ON("cuda", threads_multiply_bytes),
      ON("sm_75", threads_multiply_bytes),
      cmocka_unit_test(a_mismatch_is_an_error),
  };
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
