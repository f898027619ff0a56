// The reference of a graph that has branches or loops, which follows its steps on the host.
#include "compiler/graph/flow.h"
#include "compiler/ir/scalar.h"
#include "compiler/verify/verifier.h"

#include <string.h>

typedef struct {
  const hd_graph *graph;
  hd_evaluation *values; // all that has been computed is given
  hd_nodes *blocks;
} follower;

static void keep(hd_context *cx, follower *f, hd_value *value, const void *data) {
  void *kept = hd_map_get(&f->values->given, value);
  if (!kept) hd_map_put(cx, &f->values->given, value, kept = hd_alloc(cx, hd_value_bytes(value) + 1, 1));
  memcpy(kept, data, hd_value_bytes(value));
}

// Later assignments come last, since they take effect together.
static void run_block(hd_context *cx, follower *f, hd_nodes nodes) {
  HD_EACH (node, nodes)
    HD_EACH (value, (*node)->outputs) keep(cx, f, *value, hd_recompute(cx, f->values, *value));
  HD_EACH (node, nodes) {
    hd_value *result = (*node)->outputs.items[0];
    if (hd_is_later_assignment(*node)) keep(cx, f, result->variable, hd_reference_of(cx, f->values, result));
  }
  hd_forget_computed(f->values);
}

static int64_t read_operand(hd_context *cx, const follower *f, hd_value *operand) {
  return hd_scalar_read(operand->type, hd_reference_of(cx, f->values, operand), 0).integer;
}

// From after the step numbered `after`, up to the one numbered `until`.
static void follow(hd_context *cx, follower *f, int after, int until) {
  const hd_flow_step *steps = f->graph->steps.items;
  for (int at = after + 1;; at++) {
    int last = at < f->graph->steps.count ? steps[at].block : f->graph->block;
    for (int block = at ? steps[at - 1].block + 1 : 0; block <= last; block++)
      run_block(cx, f, f->blocks[block]);
    if (at == until) return;
    int start = at, partner = steps[at].partner;
    bool holds = read_operand(cx, f, steps[start].condition) != 0;
    at = steps[start].kind == HD_STEP_IF ? steps[partner].partner : partner;
    if (steps[start].kind == HD_STEP_IF) {
      follow(cx, f, holds ? start : partner, holds ? partner : at);
      continue;
    }
    for (int64_t left = read_operand(cx, f, steps[start].trips); holds && left > 0; left--) {
      follow(cx, f, start, at);
      holds = read_operand(cx, f, steps[at].condition) != 0;
    }
  }
}

hd_evaluation *hd_follow_reference(hd_context *cx, hd_verifier *v) {
  const hd_graph *graph = v->original.graph;
  follower f = {graph, hd_evaluation_create(cx, v->referee), hd_flow_blocks(cx, graph)};
  HD_EACH (input, graph->inputs)
    hd_map_put(cx, &f.values->given, input->value, hd_map_get(&v->whole->given, input->value));
  follow(cx, &f, -1, graph->steps.count);
  return f.values;
}
