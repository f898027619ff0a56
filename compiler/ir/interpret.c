// Decides which funcs are inlined into their readers and which are kept in memory, and for how long.
#include "compiler/ir/interpret.h"

#include "compiler/ir/interpret_steps.h"
#include "compiler/ir/interpret_sweep.h"
#include "runtime/system.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
  CONSTANT_STEP_BITS = 36,
  MAX_INLINED_NODES = 200,   // which also bounds the depth of expressions, however long a chain of funcs is
  REUSE_WORTH_KEEPING = 4,   // reads of each element
  MOST_HEAP_BYTES = 1 << 18, // freeing more has malloc keep twice as much in each thread's heap from then on
};

typedef struct {
  hd_func *func;
  hd_func flat; // its definition, with the inlined funcs in place
  double reads; // of its elements, by all its readers
  bool is_inlined;
  int readers; // that are kept in memory, and not yet computed
  hd_exprs calls;
  hd_elements elements;
  void *owned;
  size_t owned_bytes;
} plan;

typedef struct {
  hd_func *root;
  void *out;
  plan *plans; // producers first
  int count;
  hd_map by_func, elements;
  double steps; // evaluations of all bodies
} interpretation;

static bool is_given(const hd_func *func) {
  return func->kind == HD_FUNC_INPUT || func->kind == HD_FUNC_DATA;
}

static plan *plan_of(const interpretation *in, const hd_func *func) {
  return hd_map_get(&in->by_func, func);
}

// ---- Inlining ----

// Goes from readers to producers. Inlining a func that is read many times over would repeat its arithmetic.
static void choose_inlined(hd_context *cx, interpretation *in) {
  for (int i = in->count; i-- > 0;) {
    plan *p = &in->plans[i];
    const hd_func *func = p->func;
    double points = (double)hd_domain_points(&func->axes);
    if (func->kind == HD_FUNC_PURE && func != in->root && !func->within) {
      bool only_moves = func->tuple || func->body->kind == HD_CALL || func->body->kind == HD_CONST;
      p->is_inlined = only_moves || p->reads < REUSE_WORTH_KEEPING * points;
    }
    double evaluations = p->is_inlined ? p->reads : points * (double)hd_domain_points(&func->steps);
    if (!is_given(func)) in->steps += evaluations;
    hd_exprs calls = hd_func_calls(cx, func);
    HD_EACH (call, calls) plan_of(in, (*call)->func)->reads += evaluations;
  }
}

static hd_expr inline_call(hd_context *cx, hd_expr e, void *state) {
  const plan *callee = e->kind == HD_CALL ? plan_of(state, e->func) : NULL;
  if (!callee || !callee->is_inlined) return e;
  return hd_substitute(cx, callee->flat.body, callee->flat.axes.vars, e->args, e->count);
}

static void count_node(hd_context *cx, hd_expr e, void *count) {
  (void)cx, (void)e;
  ++*(int *)count;
}

static void flatten(hd_context *cx, interpretation *in, plan *p) {
  hd_rewriter inliner = {.rule = inline_call, .state = in};
  hd_func *flat = &p->flat;
  *flat = *p->func;
  flat->body =
      hd_rewrite(cx, &inliner, flat->kind == HD_FUNC_REDUCE ? hd_reduction_term(cx, flat) : flat->body);
  flat->assignments.items = HD_COPY(cx, hd_assignment, flat->assignments.items, flat->assignments.count);
  HD_EACH (assignment, flat->assignments) {
    assignment->at = HD_COPY(cx, hd_expr, assignment->at, flat->axes.count);
    for (int axis = 0; axis < flat->axes.count; axis++)
      assignment->at[axis] = hd_rewrite(cx, &inliner, assignment->at[axis]);
    assignment->value = hd_rewrite(cx, &inliner, assignment->value);
  }
  if (flat->condition) flat->condition = hd_rewrite(cx, &inliner, flat->condition);
  int nodes = 0;
  if (p->is_inlined && !flat->tuple) hd_visit(cx, flat->body, count_node, &nodes);
  if (nodes > MAX_INLINED_NODES) p->is_inlined = false;
}

// Inlining may drop a call, so this goes from the root and finds what is still needed.
static void count_readers(hd_context *cx, interpretation *in) {
  plan_of(in, in->root)->readers = 1;
  for (int i = in->count; i-- > 0;) {
    plan *p = &in->plans[i];
    if (!p->readers || is_given(p->func) || !hd_domain_points(&p->func->axes)) continue;
    p->calls = hd_func_calls(cx, &p->flat);
    HD_EACH (call, p->calls) plan_of(in, (*call)->func)->readers += (*call)->func != p->func;
  }
}

// ---- Computing ----

static void release(plan *p) {
  if (p->owned_bytes > MOST_HEAP_BYTES)
    hd_pages_unmap(p->owned, p->owned_bytes);
  else
    free(p->owned);
  p->owned = NULL;
}

// Leaves `owned` NULL when out of memory.
static void allocate(plan *p, size_t bytes) {
  p->owned_bytes = bytes;
  if (bytes > MOST_HEAP_BYTES)
    hd_status_free(hd_pages_map(bytes, p->func->name, &p->owned));
  else
    p->owned = malloc(bytes);
}

static void run_steps(hd_context *cx, interpretation *in, const plan *p) {
  HD_VECTOR(hd_flat_func) within = {0};
  for (const plan *other = in->plans; other < p; other++)
    if (other->func->within == p->func && other->readers)
      HD_PUSH(cx, within, (hd_flat_func){other->func, &other->flat});
  hd_run_steps(cx, (hd_flat_func){p->func, &p->flat}, within.items, within.count, &in->elements, p->owned);
}

static void compute_in_memory(hd_context *cx, interpretation *in, plan *p) {
  hd_elements *elements = &p->elements;
  size_t bytes;
  if (!__builtin_mul_overflow(elements->count, sizeof(hd_scalar) * (size_t)hd_member_count(p->func),
                              &bytes) &&
      bytes < SIZE_MAX / 4)
    allocate(p, bytes);
  if (!p->owned)
    hd_raise(cx, HD_OUT_OF_MEMORY, "out of host memory: '%s' needs %" PRId64 " elements of 8 bytes",
             p->func->name, elements->count);
  elements->data = p->owned;
  elements->type = hd_is_float(p->func->type) ? HD_F64 : HD_I64;
  if (p->func->tuple)
    hd_sweep_tuples(cx, &p->flat, p->func, &in->elements, p->owned);
  else
    hd_sweep_body(cx, &p->flat, &in->elements, elements->type, p->owned);
  if (p->func->condition)
    run_steps(cx, in, p);
  else if (p->func->kind == HD_FUNC_ORDERED)
    hd_sweep_assignments(cx, &p->flat, p->func, &in->elements, p->owned);
}

static void compute(hd_context *cx, interpretation *in, plan *p) {
  const hd_func *func = p->func;
  bool is_root = func == in->root;
  p->elements = (hd_elements){func->data, func->type, hd_domain_points(&func->axes)};
  hd_map_put(cx, &in->elements, func, &p->elements);
  if (!p->elements.count) return;
  if (is_given(func)) {
    HD_ASSERT(cx, func->data);
    if (is_root) memcpy(in->out, func->data, (size_t)p->elements.count * hd_dtype_size(func->type));
  } else if (is_root && func->kind != HD_FUNC_ORDERED) {
    hd_sweep_body(cx, &p->flat, &in->elements, func->type, in->out);
  } else {
    compute_in_memory(cx, in, p);
    if (is_root) hd_row_store(func->type, in->out, 0, p->owned, p->elements.count);
  }
  HD_EACH (call, p->calls) {
    plan *callee = plan_of(in, (*call)->func);
    if (callee != p && --callee->readers == 0) release(callee);
  }
}

static void compute_all(hd_context *cx, void *argument) {
  interpretation *in = argument;
  for (int i = 0; i < in->count; i++)
    if (in->plans[i].readers && !in->plans[i].func->within) compute(cx, in, &in->plans[i]);
}

static void interpret(hd_context *cx, hd_func *func, bool is_limited, void *out) {
  hd_map seen = {0};
  hd_funcs order = {0};
  hd_func_order(cx, func, &seen, &order);
  interpretation in = {func, out, HD_ARRAY(cx, plan, order.count), .count = order.count};
  for (int i = 0; i < in.count; i++) {
    in.plans[i].func = order.items[i];
    hd_map_put(cx, &in.by_func, order.items[i], &in.plans[i]);
  }
  choose_inlined(cx, &in);
  if (is_limited && in.steps > ldexp(1, CONSTANT_STEP_BITS))
    hd_raise(cx, HD_UNSUPPORTED, "a constant would take %.2g steps to compute, and the limit is 2^%d",
             in.steps, CONSTANT_STEP_BITS);
  for (int i = 0; i < in.count; i++)
    if (!is_given(in.plans[i].func)) flatten(cx, &in, &in.plans[i]);
  count_readers(cx, &in);
  hd_status status = hd_protect(cx, compute_all, &in);
  for (int i = 0; i < in.count; i++) release(&in.plans[i]);
  hd_check(cx, status);
}

void hd_interpret(hd_context *cx, hd_func *func, void *out) {
  interpret(cx, func, false, out);
}

void hd_interpret_constant(hd_context *cx, hd_func *func, void *out) {
  interpret(cx, func, true, out);
}
