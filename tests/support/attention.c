#include "tests/support/attention.h"

#include <string.h>

const char attention_ops[] =
    "op hide(x[G, M, K]; blanks = false, gain = 3) -> y[G, M, K] {\n"
    "  y[g, m, k] = (m % 2 == 1 and k < m * 40 % K) or (blanks and m % 5 == 0) ? -inf : gain * x[g, m, k]\n"
    "}";

static const char *tensor(hd_context *cx, attention_sizes s, int rows, int columns) {
  return hd_format(cx, "%s[%d, %d, %d]", s.type, s.heads, rows, columns);
}

test_network attention_network(hd_context *cx, attention_sizes s, const char *use) {
  return (test_network){
      .layers = {{"transpose", tensor(cx, s, s.keys, s.depth), "order = [0, 2, 1], inverse = [0, 2, 1]",
                  false},
                 {"batch_matmul", hd_format(cx, "%s; ^", tensor(cx, s, s.queries, s.depth)), NULL, false},
                 {"hide", "^", NULL, false},
                 {"softmax", "^", "axis = 2", false},
                 {"batch_matmul", hd_format(cx, "^; %s", tensor(cx, s, s.keys, s.columns)), NULL, false}},
      .ops = attention_ops,
      .schedule = use ? hd_format(cx,
                                  "schedule qk: batch_matmul > pv: softmax_matmul on cuda, opencl {\n"
                                  "  use %s\n}\n"
                                  "schedule softmax_matmul on cuda, opencl {\n  algorithm whole\n}",
                                  use)
                      : NULL};
}

void turn_keys(hd_context *cx, test_network *network, attention_sizes s) {
  network->layers[1].operands =
      hd_format(cx, "%s; %s", tensor(cx, s, s.queries, s.depth), tensor(cx, s, s.depth, s.keys));
}

void blank_rows(hd_context *cx, test_network *network, attention_sizes s) {
  network->layers[2].attributes = "blanks = true";
  network->layers[6] = network->layers[4];
  network->layers[4] = (test_layer){"is_nan", "^", NULL, false};
  network->layers[5] = (test_layer){"where", hd_format(cx, "^; const %s[] 0; #3", s.type), NULL, false};
}

static bool is_online(const char *loops) {
  return strstr(loops, "private sums_acc_mixed:");
}

bool is_joined(hd_context *cx, const workbench *bench, const test_network *network) {
  return is_online(network_loops(cx, &bench->target, network));
}

void check_attention(hd_context *cx, const workbench *bench, const test_network *network, int launches) {
  if (!bench->device) simulate_network(cx, &bench->target, network);
  check_network(cx, bench, network);
  const char *last = network_loops(cx, &bench->target, network);
  for (int i = 0; i < launches; i++) assert_non_null(last = strstr(last + 1, "\nlaunch "));
  assert_null(strstr(last + 1, "\nlaunch "));
  assert_true(is_online(last));
}
