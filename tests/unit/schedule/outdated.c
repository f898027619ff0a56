// Rules of version 1 for ops whose stages have changed since.
#include <string.h>

#include "compiler/base/text.h"
#include "tests/support/networks.h"

// The op as it was, in outline: its running sums are ordered updates of `state`.
static const char released_op[] =
    "op softmax_matmul(x[G..., M, K], w[G..., K, N]) -> y[G..., M, N] {\n"
    "  has_singles = typeof(w) == f32\n"
    "  algorithm online(PART = 64, SETS = 4) {\n"
    "    shares = softmax(x, axis = len(G) + 1)\n"
    "    state[g, m, n] = 0.0\n"
    "    for k { state[g, m, n] = state[g, m, n] + shares[g, m, k] * w[g, k, n] }\n"
    "    y[g, m, n] = state[g, m, n]\n"
    "  }\n"
    "}\n";

BACK_END_TEST(a_rule_that_needs_what_is_gone_gives_way_with_a_note) {
  static const test_layer attention = {"softmax_matmul", "f32[2, 9, 40]; f32[2, 40, 16]", NULL, false},
                          argmax = {"arg_extreme", "f32[3, 40]", "axis = 1", false};
  static const struct {
    const test_layer *layer;
    const char *ops, *rule, *gone;
  } cases[] = {
      {&attention, NULL, "on opencl { algorithm online(SETS = 2) }", "SETS"},
      {&attention, NULL,
       "on opencl { use mine() }\ndefine mine() {\n algorithm online\n state.compute_root()\n}", "state"},
      {&attention, NULL, "on opencl {\n algorithm online\n use online_results(16, 1)\n}", "online_results"},
      {&attention, NULL, "on opencl when C > 1 { algorithm online }", "C"},
      {&attention, NULL, "on opencl when has_singles { use tiled_values(8, 16, 1, 4, 4, 0, 2) }", NULL},
      {&attention, released_op, "on opencl { use tiled_values(8, 16, 1, 4, 4, 0, 2) }", "online"},
      {&attention, released_op, "on opencl {\n algorithm online(SETS = 2)\n state.compute_root()\n}", NULL},
      {&argmax, NULL, "on opencl { best.compute_root() }", "best"},
      {&argmax, NULL, "on opencl { acc.unroll(c, 4) }", NULL},
  };
  for (int i = 0; i < HD_COUNT(cases); i++) {
    hd_text notes = {.cx = cx};
    const char *schedule = hd_format(cx, "version 1\nschedule %s %s\n", cases[i].layer->op, cases[i].rule);
    test_network network = {.layers = {*cases[i].layer}, cases[i].ops, schedule, .notes = &notes};
    check_network(cx, bench, &network);
    const char *expected =
        hd_format(cx, "test.sched:2: this rule of version 1 needs '%s'", cases[i].gone ? cases[i].gone : "");
    if (cases[i].gone ? !strstr(hd_text_string(&notes), expected) : notes.length > 0)
      fail_msg("the notes are \"%s\" under\n%s", hd_text_string(&notes), schedule);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {ON("opencl", a_rule_that_needs_what_is_gone_gives_way_with_a_note)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
