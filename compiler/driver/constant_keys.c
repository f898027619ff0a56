#include "compiler/driver/constant_keys.h"

#include "compiler/base/parallel.h"

typedef struct {
  hd_funcs funcs;     // producers first
  hd_digest *digests; // of each
  hd_map by_func;     // to its digest
} digester;

// One func's expressions. A variable is known by its place in the func's domains.
typedef struct {
  hd_context *cx;
  const digester *all;
  const hd_func *func;
  hd_map by_expr;
} definition;

static hd_digest digest_of_expr(definition *d, hd_expr e) {
  const hd_digest *known = hd_map_get(&d->by_expr, e);
  if (known) return *known;
  HD_ASSERT(d->cx, e->kind != HD_VAR && e->kind != HD_LOAD);
  int64_t head[] = {e->kind, e->type, e->count, e->kind == HD_CALL ? 0 : e->integer};
  hd_digest digest = hd_digest_of(head, sizeof head), terms = {0};
  if (e->kind == HD_CALL && e->func != d->func) {
    const hd_digest *callee = hd_map_get(&d->all->by_func, e->func);
    HD_ASSERT(d->cx, callee);
    HD_DIGEST_ADD(&digest, *callee);
  }
  for (int at = 0; at < e->count; at++) {
    hd_digest argument = digest_of_expr(d, e->args[at]);
    if (e->kind != HD_SUM) {
      HD_DIGEST_ADD(&digest, argument);
      continue;
    }
    // The order of a sum's terms is only that in which they were made.
    HD_DIGEST_ADD(&argument, e->coefficients[at]);
    terms = (hd_digest){terms.low + argument.low, terms.high + argument.high};
  }
  HD_DIGEST_ADD(&digest, terms);
  hd_map_put(d->cx, &d->by_expr, e, HD_COPY(d->cx, hd_digest, &digest, 1));
  return digest;
}

static void add_expr(definition *d, hd_digest *digest, hd_expr e) {
  hd_digest part = e ? digest_of_expr(d, e) : (hd_digest){0};
  HD_DIGEST_ADD(digest, part);
}

// Has `leaf` stand for the one at `place` among the func's leaves of that role.
static void name_leaf(definition *d, hd_expr leaf, const char *role, int place) {
  hd_digest *digest = HD_NEW(d->cx, hd_digest);
  hd_digest_add_text(digest, role);
  HD_DIGEST_ADD(digest, place);
  hd_map_put(d->cx, &d->by_expr, leaf, digest);
}

static void add_domain(definition *d, hd_digest *digest, const hd_domain *domain, const char *role) {
  hd_digest_add(digest, domain->extents, (size_t)domain->count * sizeof *domain->extents);
  for (int at = 0; at < domain->count; at++) name_leaf(d, domain->vars[at], role, at);
}

static void add_definition(definition *d, hd_digest *digest) {
  const hd_func *func = d->func;
  HD_ASSERT(d->cx, func->kind != HD_FUNC_INPUT);
  int64_t head[] = {func->kind, func->type, func->kind == HD_FUNC_REDUCE ? func->combiner : 0};
  HD_DIGEST_ADD(digest, head);
  add_domain(d, digest, &func->axes, "axis");
  if (func->kind == HD_FUNC_DATA) return;
  add_domain(d, digest, &func->steps, "step");
  add_expr(d, digest, func->body);
  add_expr(d, digest, func->is_present);
  if (func->condition) add_expr(d, digest, func->condition);
  if (func->within) hd_digest_add_text(digest, "within");
  if (func->tuple && func->kind == HD_FUNC_REDUCE) {
    name_leaf(d, func->tuple->a, "operand", 0);
    name_leaf(d, func->tuple->b, "operand", 1);
    add_expr(d, digest, func->tuple->identity);
    add_expr(d, digest, func->tuple->combined);
  }
  HD_EACH (assignment, func->assignments) {
    for (int axis = 0; axis < func->axes.count; axis++) add_expr(d, digest, assignment->at[axis]);
    add_expr(d, digest, assignment->value);
  }
}

static hd_status digest_data(void *state, int64_t index) {
  const digester *all = state;
  const hd_func *func = all->funcs.items[index];
  if (func->kind != HD_FUNC_DATA) return NULL;
  size_t size = (size_t)hd_domain_points(&func->axes) * hd_dtype_size(func->type);
  return hd_digest_file(-1, size, (void *)func->data, &all->digests[index]);
}

static hd_expr past_moves(hd_context *cx, hd_expr e, void *unused) {
  (void)unused;
  while (e->kind == HD_CALL && e->func->kind == HD_FUNC_PURE && e->func->body->kind == HD_CALL)
    e = hd_substitute(cx, e->func->body, e->func->axes.vars, e->args, e->count);
  return e;
}

// The same elements along one axis, and read from where they lie. So it does not count how a packing has
// divided them among axes, nor through which stages it has moved them.
static hd_func *flattened(hd_context *cx, hd_func *func) {
  const hd_domain *axes = &func->axes;
  int64_t points = hd_domain_points(axes);
  if (func->kind != HD_FUNC_PURE || func->tuple || !points) return func;
  hd_func *flat =
      hd_func_create(cx, HD_FUNC_PURE, func->name, func->type, hd_domain_create(cx, "i", &points, 1));
  hd_expr *indices = HD_ARRAY(cx, hd_expr, axes->count);
  hd_unravel(cx, flat->axes.vars[0], axes->extents, axes->count, indices);
  flat->body = hd_substitute(cx, func->body, axes->vars, indices, axes->count);
  flat->body = hd_rewrite(cx, &(hd_rewriter){.rule = past_moves}, flat->body);
  return flat;
}

hd_digest *hd_digest_constants(hd_context *cx, hd_func *const *given, int count) {
  digester all = {0};
  hd_map seen = {0};
  hd_func **funcs = HD_ARRAY(cx, hd_func *, count);
  for (int at = 0; at < count; at++) funcs[at] = flattened(cx, given[at]);
  for (int at = 0; at < count; at++) hd_func_order(cx, funcs[at], &seen, &all.funcs);
  all.digests = HD_ARRAY(cx, hd_digest, all.funcs.count);
  hd_check(cx, hd_parallel_for(all.funcs.count, digest_data, &all));
  for (int at = 0; at < all.funcs.count; at++) {
    add_definition(&(definition){cx, &all, all.funcs.items[at], {0}}, &all.digests[at]);
    hd_map_put(cx, &all.by_func, all.funcs.items[at], &all.digests[at]);
  }
  hd_digest *digests = HD_ARRAY(cx, hd_digest, count);
  for (int at = 0; at < count; at++) digests[at] = *(const hd_digest *)hd_map_get(&all.by_func, funcs[at]);
  return digests;
}
