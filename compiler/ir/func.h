// Funcs: tensors as functions of their indices. Ops expand to them, and a schedule says how they are
// computed.
#ifndef HEDDLE_IR_FUNC_H
#define HEDDLE_IR_FUNC_H

#include "compiler/ir/expr.h"

typedef enum {
  HD_FUNC_INPUT,   // given when the plan runs
  HD_FUNC_DATA,    // known now
  HD_FUNC_PURE,    // f[axes] = body
  HD_FUNC_REDUCE,  // f[axes] = body, combined over `steps` in any order
  HD_FUNC_ORDERED, // f[axes] = body, then the assignments for each value of `steps` in turn, last step
                   // fastest
} hd_func_kind;

// A run of axes under one name. Schedules call loops by these names.
typedef struct {
  const char *name;
  int count;
} hd_group;

typedef struct {
  int count;
  hd_expr *vars;    // vars[i] is in [0, extents[i])
  int64_t *extents; // capacities, where sizes vary: each variable then has its live size
  int group_count;
  hd_group *groups; // in order; their counts add up to `count`
} hd_domain;

// f[at] = value. One step's assignments are simultaneous, and those outside f's extents are dropped.
// An axis whose variable appears in any of them stands alone in its own place in every `at` and in every read
// of f itself. Such axes are independent of each other; the other axes' variables do not appear.
typedef struct {
  hd_expr *at;
  hd_expr value;
} hd_assignment;

// The values that a declared reduction keeps together, and how it combines two sets of them.
typedef struct {
  const char **names;
  hd_expr identity; // a TUPLE of constants, which also gives the members' number and types
  hd_expr a, b;     // calls that stand for the two sets
  hd_expr combined; // a TUPLE in terms of those
  bool *is_firm;    // false for a member of numbers and indices alone, which takes the type of what it meets
} hd_reducer;

// driver/constant_keys.c digests every field that decides a func's values.
typedef struct hd_func {
  hd_func_kind kind;
  const char *name; // an identifier of ours or of an op file, never a name from a model
  hd_dtype type;    // never HD_INDEX
  hd_domain axes;
  hd_expr body; // of `type`
  // Not NULL for a declared reduction, and for a pure func that holds its results. The body and the calls of
  // such a func are tuples, and `type` is that of their first member.
  const hd_reducer *tuple;

  hd_domain steps;
  hd_expr_kind combiner; // ADD, MUL, MIN, MAX, AND or OR; or TUPLE, for the one in `tuple`
  int64_t parts;         // if not 0, rfactor made this func of one with so many times its steps
  // NULL, or a test of the indices. Where it fails, a pure func's element is absent: it is 0, and so is its
  // product with anything. A reduction has it if its body is a product whose second factor is such an
  // element.
  hd_expr is_present;
  HD_VECTOR(hd_assignment) assignments;
  hd_expr condition; // NULL, or the `while` of an ordered func's one step. Once it fails, it fails for good.
  // Such a func's reductions that read it are computed before each step, and are `within` it. They read it
  // through a stand-in, a pure func that is `within` it too, so that no func depends on itself.
  struct hd_func *within;

  const void
      *data; // dense, last axis fastest, perhaps unaligned. The interpreter also reads it for an INPUT.
  const int64_t *strides; // of an INPUT in memory, once its layout is chosen; until then NULL
  bool is_table;          // data written in an op file
  hd_location where;
} hd_func;

typedef HD_VECTOR(hd_func *) hd_funcs;

// A domain of new variables, with each axis in a group of its own: PREFIX0, PREFIX1 and so on. The
// extents may be live sizes.
hd_domain hd_domain_create(hd_context *cx, const char *prefix, const int64_t *extents, int count);
// New variables for the same extents and groups.
hd_domain hd_domain_renew(hd_context *cx, const hd_domain *domain);
int64_t hd_domain_points(const hd_domain *domain);
// The sizes of one axis and of all, which are live where they vary.
int64_t hd_axis_size(hd_context *cx, const hd_domain *domain, int axis);
const int64_t *hd_domain_sizes(hd_context *cx, const hd_domain *domain);
bool hd_domain_varies(const hd_domain *domain);
// Whether the indices are within those sizes.
hd_expr hd_within_domain(hd_context *cx, const hd_domain *domain, const hd_expr *indices);

// The caller fills in the body or the data.
hd_func *hd_func_create(hd_context *cx, hd_func_kind kind, const char *name, hd_dtype type, hd_domain axes);

static inline bool hd_is_stand_in(const hd_func *func) {
  return func->within && func->kind == HD_FUNC_PURE;
}

// The value that leaves others unchanged under `combiner`.
hd_expr hd_combiner_identity(hd_context *cx, hd_expr_kind combiner, hd_dtype type);

// The same for a reduction of any kind, and what it makes of two values.
hd_expr hd_identity_of(hd_context *cx, const hd_func *reduction);
hd_expr hd_combine(hd_context *cx, const hd_func *reduction, hd_expr a, hd_expr b);

// These treat a func that has no tuples as one with a single member.
int hd_member_count(const hd_func *func);
hd_dtype hd_member_type(const hd_func *func, int member);
// One member of `value`, which is of the func's kind. And the inverse: a value from all of its members.
hd_expr hd_member_of(hd_context *cx, const hd_func *func, hd_expr value, int member);
hd_expr hd_from_members(hd_context *cx, const hd_func *func, const hd_expr *members);

// Whether its own definition, leaving aside what it calls, needs a run: it is an input, or a size in it
// varies.
bool hd_func_needs_run(const hd_func *func);

// Whether it is a reduction that adds up the products of two different tensors.
bool hd_sums_products(const hd_func *func);
// What a reduction combines at a step: its body, unless that has an absent factor.
hd_expr hd_reduction_term(hd_context *cx, const hd_func *func);

// The distinct calls in the func's definition, its reads of itself left out.
hd_exprs hd_func_calls(hd_context *cx, const hd_func *func);
// Adds `func` and all that it depends on to `order`, producers first, skipping what `seen` holds.
void hd_func_order(hd_context *cx, hd_func *func, hd_map *seen, hd_funcs *order);

#endif
