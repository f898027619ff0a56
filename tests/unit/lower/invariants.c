// The verifiers refuse routines and graphs that are broken, and say how.
#include "compiler/lower/invariants.h"
#include "compiler/graph/invariants.h"
#include "tests/support/op_runner.h"
#include "tests/support/routines.h"

static const char *const routine_faults[] = {
    "the variable i is not bound",
    "the variable i is bound inside its own scope",
    "the array tile is neither allocated nor an argument",
    "the argument x is stored to",
    "a value of type f64 is stored in y",
    "the loop over i is of a kind that should be gone",
    "a barrier is under the test i < 2",
    "the arrays tile and other overlap",
    "the array tile is misaligned, or lies outside its memory",
};

static void check_broken_routine(hd_context *cx, void *fault) {
  workbench bench = {.cx = cx, .target = {.api = HD_CUDA}};
  begin_routine(&bench, 1, 4);
  hd_routine *routine = &bench.routine;
  hd_array *x = add_argument(&bench, "x", HD_F32, 4, false), *y = add_argument(&bench, "y", HD_F32, 4, true);
  hd_array *tile = new_local(&bench, "tile", HD_F32, 4, HD_SHARED), *other = HD_COPY(cx, hd_array, tile, 1);
  other->name = "other";
  hd_expr i = hd_var(cx, "i", 4), zero = hd_index(cx, 0), first = load_of(cx, x, zero);
  hd_stmt copy = store_to(cx, y, i, first, NULL), fill = store_to(cx, tile, zero, first, NULL);
  hd_stmt barrier = hd_stmt_create(cx, (struct hd_stmt_node){.kind = HD_BARRIER});
  hd_store wide = {y, zero, hd_cast(cx, HD_F64, first), hd_bool(cx, true), NULL, false};
  const hd_stmt bodies[HD_COUNT(routine_faults)] = {
      hd_then(cx, hd_for(cx, i, HD_SERIAL, copy), copy),
      hd_for(cx, i, HD_SERIAL, hd_for(cx, i, HD_SERIAL, copy)),
      hd_then(cx, hd_allocate(cx, tile, fill), fill),
      store_to(cx, x, zero, load_of(cx, y, zero), NULL),
      hd_stmt_create(cx, (struct hd_stmt_node){.kind = HD_STORE, .store = wide}),
      hd_for(cx, i, HD_UNROLLED, copy),
      hd_let(cx, i, routine->thread, hd_if(cx, hd_below(cx, i, 2), barrier, hd_nothing())),
      hd_allocate(cx, tile, hd_allocate(cx, other, fill)),
      hd_allocate(cx, tile, fill),
  };
  routine->body = bodies[*(int *)fault];
  if (*(int *)fault == HD_COUNT(bodies) - 1) routine->shared_bytes = 8;
  hd_check_routine(cx, routine, HD_NO_UNROLLED_LOOPS | HD_ARRAYS_ARE_PLACED);
}

static void broken_routines_are_refused(void **state) {
  (void)state;
  for (int i = 0; i < HD_COUNT(routine_faults); i++)
    expect_raise(check_broken_routine, &i, routine_faults[i]);
}

static const char *const graph_faults[] = {
    "layer 'b' (exp) takes a value that nothing before it gives",
    "layer 'b' (exp) has a definition that reads another value",
    "layer 'b' (exp) has a result of another shape or type",
    "layer 'b' (exp) is not used",
};

static void check_broken_graph(hd_context *cx, void *fault) {
  hd_graph *graph = hd_graph_create(cx, library_with(cx, ""));
  hd_value *x = hd_graph_input(cx, graph, "x", HD_F32, &(hd_shape){1, {4}});
  hd_value *a = hd_graph_apply(cx, graph, "a", "neg", &x, 1, NULL).items[0];
  hd_value *b = hd_graph_apply(cx, graph, "b", "exp", &a, 1, NULL).items[0];
  hd_graph_output(cx, graph, "y", b);
  hd_check_graph(cx, graph);
  switch (*(int *)fault) {
  case 0:
    graph->nodes.items[0] = b->producer;
    graph->nodes.items[1] = a->producer;
    break;
  case 1: b->producer->inputs.items[0] = x; break;
  case 2: b->shape.dims[0] = 5; break;
  default: graph->outputs.items[0].value = a;
  }
  hd_check_graph(cx, graph);
}

static void broken_graphs_are_refused(void **state) {
  (void)state;
  for (int i = 0; i < HD_COUNT(graph_faults); i++) expect_raise(check_broken_graph, &i, graph_faults[i]);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(broken_routines_are_refused),
      cmocka_unit_test(broken_graphs_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
