// What schedules mean: which rule wins, what a directive leaves in the loop nest, and how mistakes are
// reported.
#include <string.h>

#include "compiler/driver/targets.h"
#include "tests/support/networks.h"

typedef struct {
  const char *target, *schedule, *expected;
} example;

static const char *loops_of(hd_context *cx, const example *e) {
  hd_target target;
  hd_check(cx, hd_target_parse(e->target, &(hd_target){.api = HD_OPENCL}, &target));
  test_network network = {
      .layers = {{"conv", "f32[1, 4, 10]; const f32[8, 4, 3]", "before = 1, after = 1", false},
                 {"cumulative_sum", "^", "axis = 2", false}},
      .schedule = e->schedule};
  return network_loops(cx, &target, &network);
}

static void lower_example(hd_context *cx, void *e) {
  loops_of(cx, e);
}

#define CPU(commands) "cpu", "schedule conv on cpu {\n" commands "\n}"
#define GPU(commands) "cuda:sm_90", "schedule conv on cuda {\n" commands "\n}"

static void mistakes_are_located_and_explained(void **state) {
  (void)state;
  static const example mistakes[] = {
      {CPU("y.vectorise(p)"), "test.sched:2:3: unknown directive 'vectorise'"},
      {CPU("y.split(p, a, b)"), "split was given 3 arguments; it takes (LOOP, OUTER, INNER, FACTOR)"},
      {CPU("y.unroll(q)"), "test.sched:2:10: y has no loop 'q'; its loops are, innermost first: p"},
      {CPU("z.unroll(p)"), "test.sched:2:1: conv has no stage 'z'; it has x, w, padded"},
      {CPU("y.split(p, a, b, 2).unroll(p)"), "has been split"},
      {CPU("y.split(p, a, b, 0)"), "a split's factor must be from 1"},
      {CPU("y.split(p, a, b, TILE)"), "TILE"},
      {CPU("y.unroll(p).split(p, a, b, 2)"), "split and fuse loops before marking them"},
      {CPU("y.reorder(p, p)"), "is listed twice"},
      {CPU("y.unroll(p[3])"), "group 'p' of y has 1 loops"},
      {CPU("acc.vectorize(c)"), "is a step, and steps run one after another; rfactor makes an axis of one"},
      {CPU("acc.fuse(c, p, f)"), "cannot be fused with a step"},
      {CPU("y.rfactor(p, part)"), "rfactor needs a reduction"},
      {CPU("y.parallel(p)"), "parallel and block loops must be outermost"},
      {CPU("y.vectorize(co).vectorize(p)"), "which is vectorized too"},
      {CPU("y.gpu_blocks(n)"), "gpu_blocks is for cuda and opencl"},
      {CPU("y.compute_at(padded, j)"), "y is the kernel's result"},
      {CPU("padded.compute_at(filter, c)"), "padded cannot be computed inside filter"},
      {CPU("padded.compute_at(y, p)\nacc.compute_at(y, co)"), "but y.acc reads it outside that loop"},
      {CPU("padded.compute_at(y, co).store_at(y, p)"), "which is not around the place where it is computed"},
      {CPU("padded.compute_at(y, p).store_at(y, co).fold_storage(j, 2)"), "3 values of"},
      {CPU("padded.compute_inline().unroll(j)"), "is inlined, so it has no loops"},
      {CPU("padded.store_in(shared)"), "register or heap, not in 'shared'"},
      {CPU("algorithm magic"), "magic"},
      {CPU("algorithm gemm(TILE = 2)"), "2:1: the algorithm 'gemm' has no setting 'TILE'; it has none"},
      {CPU("algorithm gemm(TILE)"), "2:16: an algorithm's settings are given as NAME = VALUE"},
      {CPU("layout y = [0, 1]"), "a list of all 3 axes"},
      {CPU("layout z = channels_last"), "'z' is no parameter or result of conv"},
      {CPU("require C > 4"), "test.sched:2:1: this requirement does not hold"},
      {CPU("use nothing()"), "no schedule file has 'define nothing'"},
      {GPU("y.parallel(n)"), "parallel is for the cpu"},
      {GPU("y.split(p, a, b, 2048).gpu_threads(b)"), "2048 threads in a block, and the device allows 1024"},
      {GPU("padded.compute_at(y, n).store_in(register).gpu_threads(j)"), "is stored in registers"},
      {GPU("padded.compute_at(y, n).cooperative().pad_storage(j, 99999)"), "bytes of shared memory"},
      {GPU("padded.compute_at(y, co).pipeline(2)"), "a pipelined stage must be shared"},
      {"cpu", "schedule convolution on cpu {}", "test.sched:1:10: there is no op 'convolution'"},
      {"cpu", "schedule conv on gpu {}", "expected a device (cpu, cuda or opencl)"},
      {"cpu", "schedule layer \"layer9\" on cpu {}",
       "computes no layer \"layer9\"; it has \"layer0\", \"layer1\""},
      {"cpu", "define a() { use a() }\nschedule conv on cpu { use a() }", "use each other without end"},
      {"cpu", "define a(X) {}\nschedule conv on cpu { use a(Y = 1) }",
       "has no place for this argument; it takes (X)"},
      {"cpu", "schedule cumulative_sum on cpu { running.split(u, a, b, 3).reorder(a, b) }",
       "are ordered, and its schedule reorders them"},
  };
  for (int i = 0; i < HD_COUNT(mistakes); i++)
    expect_raise(lower_example, (void *)&mistakes[i], mistakes[i].expected);
}

CONTEXT_TEST(directives_shape_the_nest) {
  static const example examples[] = {
      {CPU("y.partition(p)"), "for p0 in 1..9 {"},
      {CPU("y.vectorize(co, 4)"), "vector co_lane in 0..4:"},
      {CPU("y.parallel(n).parallel(co)"), "launch task in 0..8"},
      {CPU("padded.compute_at(y, p)"), "private padded: f32[12]"},
      {CPU("padded.compute_at(y, n).store_in(heap).align_storage(j, 16)"), "scratch padded: f32[64]"},
      {CPU("filter.compute_root().split(co, a, b, 3).reorder_storage(b)"), ": f32[108]"},
      {CPU("y.prefetch(x, co, 1)"), "prefetch t"},
      // The same place, and the memory space decides the region.
      {GPU("y.gpu_threads(p)\npadded.compute_at(y, p).store_in(register)"), "private padded: f32[12]"},
      {GPU("y.gpu_threads(p)\npadded.compute_at(y, p).store_in(shared)"), "shared padded: f32[48]"},
      // A thread that owns every fifth column stores only those.
      {GPU("y.split(p, a, b, 5).reorder(a, b).gpu_threads(b)\nacc.compute_at(y, b)"),
       "private y_acc: f32[2]"},
      {GPU("y.gpu_threads(p)\nacc.reorder(r, c)\npadded.compute_at(acc, c).cooperative().pipeline(3)"),
       "wait 1"},
  };
  for (int i = 0; i < HD_COUNT(examples); i++) {
    const char *loops = loops_of(cx, &examples[i]);
    if (!strstr(loops, examples[i].expected)) fail_msg("expected \"%s\" in\n%s", examples[i].expected, loops);
  }
}

CONTEXT_TEST(a_stage_that_took_over_its_reader_can_be_prefetched) {
  hd_target target;
  hd_check(cx, hd_target_parse("cpu", &(hd_target){.api = HD_OPENCL}, &target));
  test_network network = {
      .layers = {{"conv", "f32[1, 4, 10]; const f32[8, 4, 3]", "", false}, {"relu", "^", "", false}},
      .schedule = "schedule conv on cpu { y.prefetch(y, co, 1) }"};
  assert_null(strstr(network_loops(cx, &target, &network), "prefetch")); // nothing reads it
}

#define MARKED(name) " { y.split(p, " name ", rest, 2).reorder(rest) }\n"

CONTEXT_TEST(a_layer_wins_and_then_the_first_rule_that_fits) {
  static const example examples[] = {
      {"cpu", "schedule conv on cpu" MARKED("first") "schedule conv on cpu" MARKED("second"), "for first "},
      {"cpu", "schedule conv on cpu when C > 4" MARKED("first") "schedule conv on cpu" MARKED("second"),
       "for second "},
      {"cpu", "schedule conv on cuda" MARKED("first") "schedule conv on cpu" MARKED("second"), "for second "},
      {"cpu", "schedule conv on cpu" MARKED("first") "schedule layer \"layer0\" on cpu" MARKED("second"),
       "for second "},
      {"cpu",
       "schedule * on cpu { out.split(inner, mine, rest, 2).reorder(rest, mine) }\nschedule conv on cpu {}",
       "for mine "},
  };
  for (int i = 0; i < HD_COUNT(examples); i++)
    if (!strstr(loops_of(cx, &examples[i]), examples[i].expected))
      fail_msg("the wrong rule won in\n%s", examples[i].schedule);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(mistakes_are_located_and_explained),
      cmocka_unit_test(directives_shape_the_nest),
      cmocka_unit_test(a_stage_that_took_over_its_reader_can_be_prefetched),
      cmocka_unit_test(a_layer_wins_and_then_the_first_rule_that_fits),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
