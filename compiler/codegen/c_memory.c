// Loads and stores as C. A vector statement is written out lane by lane, but for the runs of global and
// shared memory that one instruction can move.
#include <stdlib.h>

#include "compiler/codegen/c_emitter.h"

enum { VECTOR_BYTES = 16 };

// A store's lanes.
typedef struct {
  hd_expr var; // or NULL
  int count;
  hd_rewriter *at; // for each lane, puts its number in place of `var`
} lanes;

// Some neighbouring lanes' part of an access.
typedef struct {
  int length;
  hd_expr first, predicate;
} run;

// ---- Addresses ----

const char *hd_c_pointer_type(hd_c_emitter *e, const hd_array *buffer, const char *pointee) {
  bool is_global = buffer->space == HD_GLOBAL;
  return hd_format(e->cx, "%s%s%s *", is_global ? e->dialect->global : e->dialect->shared,
                   is_global && !buffer->is_written ? "const " : "", pointee);
}

static const char *name_of(hd_c_emitter *e, const hd_array *buffer) {
  const char *name = hd_map_get(&e->arrays, buffer);
  if (!name) hd_raise(e->cx, HD_INTERNAL, "internal error: '%s' is not allocated", buffer->name);
  return name;
}

// The constant is added to the pointer, apart from the rest, so that neighbouring accesses share one address
// register and differ in their displacements. A compiler knows where shared memory ends, though, so there the
// pointer must not step outside on its way.
static const char *address_of(hd_c_emitter *e, const hd_array *buffer, hd_expr index) {
  const char *name = name_of(e, buffer);
  int64_t constant = hd_linear_of(&index).constant;
  hd_expr rest = hd_plus(e->cx, index, -constant);
  const char *displacement =
      constant ? hd_format(e->cx, " %c %lld", constant < 0 ? '-' : '+', llabs(constant)) : "";
  if (hd_is_zero(rest)) return hd_format(e->cx, "%s%s", name, displacement);
  bool may_stray = buffer->space == HD_SHARED && constant &&
                   (rest->lo < 0 || (constant < 0 && rest->hi >= buffer->elements));
  return HD_C_FILL(e, may_stray ? "$0 + ($1$2)" : "$0 + $1$2", name, hd_c_emit_named(e, rest).text,
                   displacement);
}

const char *hd_c_address(hd_c_emitter *e, const hd_array *buffer, hd_expr index) {
  return address_of(e, buffer, index);
}

static const char *element_of(hd_c_emitter *e, const hd_array *buffer, hd_expr index) {
  if (buffer->is_by_value) return name_of(e, buffer);
  if (buffer->space == HD_PRIVATE || index->kind == HD_CONST)
    return hd_format(e->cx, "%s[%s]", name_of(e, buffer), hd_c_emit_expr(e, index).text);
  if (hd_linear_of(&index).constant) return hd_format(e->cx, "*(%s)", address_of(e, buffer, index));
  return hd_format(e->cx, "%s[%s]", name_of(e, buffer), hd_c_emit_named(e, index).text);
}

const char *hd_c_element(hd_c_emitter *e, hd_expr load) {
  return element_of(e, load->buffer, load->args[0]);
}

static const char *vector_type(hd_c_emitter *e, hd_dtype type, int length) {
  e->uses[HD_C_VECTOR] = true;
  return HD_C_FILL(e, e->dialect->vector_type, hd_c_stored_type(e, type), hd_format(e->cx, "%d", length));
}

static const char *vector_of(hd_c_emitter *e, const hd_array *buffer, const char *type, run r) {
  return hd_format(e->cx, "*(%s)(%s)", hd_c_pointer_type(e, buffer, type), address_of(e, buffer, r.first));
}

// ---- Lanes ----

static lanes lanes_of(hd_c_emitter *e, hd_expr var) {
  lanes all = {var, var ? (int)var->hi + 1 : 1, NULL};
  all.at = HD_ARRAY(e->cx, hd_rewriter, all.count);
  for (int i = 0; var && i < all.count; i++)
    all.at[i] = hd_substitution(e->cx, &var, (hd_expr[]){hd_index(e->cx, i)}, 1);
  return all;
}

static hd_expr at_lane(hd_c_emitter *e, const lanes *all, int lane, hd_expr x) {
  return all->var ? hd_rewrite(e->cx, &all->at[lane], x) : x;
}

// The longest run that begins at lane `start`; at worst, that lane alone.
static run find_run(hd_c_emitter *e, const lanes *all, int start, const hd_array *buffer, hd_expr index,
                    hd_expr predicate) {
  int longest = buffer->space == HD_PRIVATE || !e->dialect->vector_type
                    ? 1
                    : VECTOR_BYTES / (int)hd_dtype_size(buffer->type);
  for (int length = longest; length > 1; length /= 2) {
    if (start + length > all->count) continue;
    hd_expr part = hd_var(e->cx, "part", length);
    hd_rewriter shift = hd_substitution(e->cx, &all->var, (hd_expr[]){hd_plus(e->cx, part, start)}, 1);
    run r = {length, NULL, hd_rewrite(e->cx, &shift, predicate)};
    if (hd_is_aligned_run(e->cx, buffer, hd_rewrite(e->cx, &shift, index), r.predicate, part, &r.first))
      return r;
  }
  return (run){1, at_lane(e, all, start, index), at_lane(e, all, start, predicate)};
}

// ---- Loads ----

// The condition and the address are named first, which leaves an arm that compiles to one predicated load.
hd_c_value hd_c_emit_load(hd_c_emitter *e, hd_expr load) {
  const char *element = element_of(e, load->buffer, load->args[0]);
  if (hd_is_true(load->args[1])) return (hd_c_value){.text = element, .is_primary = true, .depth = e->depth};
  const char *condition = hd_c_emit_named(e, load->args[1]).text;
  return (hd_c_value){.text = hd_format(e->cx, "%s ? %s : 0", condition, element), .depth = e->depth};
}

// Loads a run into a vector, and makes its elements the values of those lanes' loads.
static void load_run(hd_c_emitter *e, const lanes *all, int start, hd_expr load, run r) {
  // Halves stay in pairs until they are used. Each would else take a register of its own while it waits.
  bool in_pairs =
      e->target->api == HD_CUDA && hd_is_half(load->type) && load->buffer->space == HD_GLOBAL && r.length > 2;
  const char *type = in_pairs ? vector_type(e, HD_U32, r.length / 2) : vector_type(e, load->type, r.length);
  const char *memory = vector_of(e, load->buffer, type, r);
  const char *condition = hd_is_true(r.predicate) ? NULL : hd_c_emit_named(e, r.predicate).text;
  const char *name = hd_c_temporary(e);
  if (condition) {
    e->uses[HD_C_PAIRS] |= in_pairs;
    hd_text_line(&e->code, "%s %s = %s;", type, name, HD_C_FILL(e, e->dialect->vector_zero, type));
    hd_text_line(&e->code, "if (%s) %s = %s;", condition, name, memory);
  } else {
    hd_text_line(&e->code, "const %s %s = %s;", type, name, memory);
  }
  for (int i = 0; i < r.length; i++) {
    hd_expr one = at_lane(e, all, start + i, load);
    int at = in_pairs ? i / 2 : i;
    const char *element = HD_C_FILL(e, e->dialect->vector_element, name, hd_format(e->cx, "%d", at),
                                    hd_format(e->cx, "%x", at));
    // After a shift, the compiler would make the choice for each half by itself.
    if (in_pairs && condition) element = hd_format(e->cx, "hd_half(%s, %d)", element, i % 2);
    if (in_pairs && !condition) element = hd_format(e->cx, "((ushort)(%s >> %d))", element, i % 2 * 16);
    if (one->kind == HD_LOAD) hd_c_bind(e, one, element, e->depth, e->statement);
  }
}

static void load_runs(hd_c_emitter *e, const lanes *all, hd_expr load) {
  for (int start = 0; start < all->count;) {
    run r = find_run(e, all, start, load->buffer, load->args[0], load->args[1]);
    if (r.length > 1 && !hd_is_false(r.predicate)) load_run(e, all, start, load, r);
    start += r.length;
  }
}

// ---- Stores ----

static const char *lane_value(hd_c_emitter *e, hd_expr x, bool must_be_named) {
  return must_be_named && x->reads ? hd_c_emit_named(e, x).text : hd_c_emit_expr(e, x).text;
}

// The assignment of one run, as a line. With `must_be_named`, the line reads no memory.
static const char *assign_run(hd_c_emitter *e, const lanes *all, int start, const hd_store *store, run r,
                              bool must_be_named) {
  if (must_be_named && r.first->reads) hd_c_emit_named(e, r.first);
  const char *condition =
      hd_is_true(r.predicate) ? "" : hd_format(e->cx, "if (%s) ", lane_value(e, r.predicate, must_be_named));
  hd_expr each[VECTOR_BYTES];
  for (int i = 0; i < r.length; i++) each[i] = at_lane(e, all, start + i, store->value);
  const char *pairs = r.length > 1 ? hd_c_emit_pairs(e, each, r.length) : NULL;
  if (pairs)
    return hd_format(e->cx, "%s%s = %s;", condition,
                     vector_of(e, store->buffer, hd_format(e->cx, "pairs<%d>", r.length / 2), r), pairs);
  hd_text values = {.cx = e->cx};
  for (int i = 0; i < r.length; i++) {
    const char *value = lane_value(e, each[i], must_be_named);
    // C has promoted what is narrower than an int, and a vector's initialiser does not narrow it again.
    bool needs_cast = r.length > 1 && hd_dtype_size(store->buffer->type) < 4;
    hd_text_item(&values, needs_cast
                              ? hd_format(e->cx, "(%s)(%s)", hd_c_stored_type(e, store->buffer->type), value)
                              : value);
  }
  const char *list = hd_text_string(&values);
  if (r.length == 1)
    return hd_format(e->cx, "%s%s = %s;", condition, element_of(e, store->buffer, r.first), list);
  const char *type = vector_type(e, store->buffer->type, r.length),
             *vector = HD_C_FILL(e, e->dialect->vector_value, type, list);
  return hd_format(e->cx, "%s%s = %s;", condition, vector_of(e, store->buffer, type, r), vector);
}

// Whether one lane may load what another stores.
static bool lanes_may_collide(hd_c_emitter *e, const hd_store *store, const hd_exprs *loads) {
  int64_t stride;
  hd_expr rest;
  bool are_distinct = hd_split_stride(e->cx, store->index, store->lane, &stride, &rest) && stride;
  HD_EACH (load, *loads)
    if ((*load)->buffer == store->buffer && !(are_distinct && (*load)->args[0] == store->index)) return true;
  return false;
}

static void emit_async_copy(hd_c_emitter *e, const lanes *all, const hd_store *store) {
  HD_ASSERT(e->cx, hd_target_can(e->target, HD_HAS_ASYNC_COPY));
  hd_expr load = store->value, predicate = load->args[1];
  int bytes = all->count * (int)hd_dtype_size(store->buffer->type);
  const char *to = address_of(e, store->buffer, at_lane(e, all, 0, store->index));
  const char *from = address_of(e, load->buffer, at_lane(e, all, 0, load->args[0])), *bytes_read = NULL;
  // A copy that reads no bytes does not use its address.
  if (!hd_is_true(predicate))
    bytes_read = hd_format(e->cx, "%s ? %d : 0", hd_c_emit_named(e, predicate).text, bytes);
  hd_text_line(&e->code, "%s", e->dialect->copy(e, to, from, bytes, bytes_read));
}

void hd_c_emit_store(hd_c_emitter *e, const hd_store *store) {
  lanes all = lanes_of(e, store->lane);
  // Simplifying may have turned a copy into something else, such as a store of zeros.
  if (store->is_async && hd_store_can_be_async(e->cx, store)) {
    emit_async_copy(e, &all, store);
    return;
  }
  hd_exprs loads = {0};
  const hd_expr parts[] = {store->predicate, store->index, store->value};
  for (int i = 0; i < HD_COUNT(parts); i++) {
    for (int lane = 0; lane < all.count; lane++) hd_c_count_use(e, at_lane(e, &all, lane, parts[i]));
    if (all.var) hd_collect(e->cx, parts[i], HD_LOAD, &loads);
  }
  HD_EACH (load, loads)
    if (hd_depends(e->cx, (*load)->args[0], all.var)) load_runs(e, &all, *load);

  bool must_be_named = all.var && lanes_may_collide(e, store, &loads);
  HD_VECTOR(const char *) lines = {0};
  for (int start = 0; start < all.count;) {
    run r = find_run(e, &all, start, store->buffer, store->index, store->predicate);
    if (!hd_is_false(r.predicate)) HD_PUSH(e->cx, lines, assign_run(e, &all, start, store, r, must_be_named));
    start += r.length;
  }
  HD_EACH (line, lines) hd_text_line(&e->code, "%s", *line);
}

void hd_c_emit_prefetch(hd_c_emitter *e, const hd_store *store) {
  if (!e->dialect->prefetch || store->buffer->space != HD_GLOBAL) return;
  lanes all = lanes_of(e, store->lane);
  const char *address = address_of(e, store->buffer, at_lane(e, &all, 0, store->index));
  hd_text_line(&e->code, "%s", HD_C_FILL(e, e->dialect->prefetch, address));
}
