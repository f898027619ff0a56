// Constructors for everything but index arithmetic, with the identities that hold for each operator.
#include "compiler/ir/expr.h"

#include "compiler/ir/func.h"
#include "compiler/ir/intern.h"
#include "compiler/ir/scalar.h"
#include "compiler/ir/stmt.h"

static const struct {
  const char *spelling;
  int arity;
} operators[] = {
#define X(enumerator, spelling, arity) [enumerator] = {spelling, arity},
    HD_OPERATORS(X)
#undef X
};

const char *hd_operator_spelling(hd_expr_kind kind) {
  return operators[kind].spelling;
}

int hd_operator_arity(hd_expr_kind kind) {
  return operators[kind].arity;
}

bool hd_is_half(hd_dtype type) {
  return type == HD_F16 || type == HD_BF16;
}

bool hd_is_float(hd_dtype type) {
  return type == HD_F32 || type == HD_F64 || hd_is_half(type);
}

bool hd_is_signed(hd_dtype type) {
  return (type >= HD_I8 && type <= HD_I64) || type == HD_INDEX;
}

const char *hd_type_name(hd_dtype type) {
  return type == HD_INDEX ? "index" : type == HD_TUPLE_TYPE ? "tuple" : hd_dtype_name(type);
}

// ---- Constants ----

static hd_scalar scalar_of(hd_expr constant) {
  return (hd_scalar){.integer = constant->integer};
}

static hd_expr constant(hd_context *cx, hd_dtype type, hd_dtype from, hd_scalar value) {
  int64_t bits = hd_scalar_cast(type, from, value).integer;
  return hd_intern(cx, (struct hd_expr_node){.kind = HD_CONST, .type = type, .integer = bits});
}

hd_expr hd_integer(hd_context *cx, hd_dtype type, int64_t value) {
  return constant(cx, type, HD_I64, (hd_scalar){.integer = value});
}

hd_expr hd_real(hd_context *cx, hd_dtype type, double value) {
  return constant(cx, type, HD_F64, (hd_scalar){.real = value});
}

hd_expr hd_index(hd_context *cx, int64_t value) {
  return hd_intern(cx, (struct hd_expr_node){.kind = HD_CONST, .type = HD_INDEX, .integer = value});
}

hd_expr hd_bool(hd_context *cx, bool value) {
  return hd_intern(cx, (struct hd_expr_node){.kind = HD_CONST, .type = HD_BOOL, .integer = value});
}

bool hd_is_true(hd_expr e) {
  return e->kind == HD_CONST && e->type == HD_BOOL && e->integer;
}

bool hd_is_false(hd_expr e) {
  return e->type == HD_BOOL && hd_is_zero(e);
}

bool hd_is_zero(hd_expr e) {
  return e->kind == HD_CONST && e->integer == 0;
}

bool hd_is_number(hd_expr e) {
  return e->kind == HD_CONST && !(hd_is_float(e->type) && __builtin_isnan(e->real));
}

static bool equals(hd_expr e, int value) {
  return e->kind == HD_CONST && (hd_is_float(e->type) ? e->real == value : e->integer == value);
}

static hd_dtype result_type(hd_expr_kind kind, hd_dtype operands) {
  return kind == HD_LT || kind == HD_LE || kind == HD_EQ ? HD_BOOL : operands;
}

// The operator's value if all operands are constants, else NULL.
static hd_expr fold(hd_context *cx, hd_expr_kind kind, const hd_expr *args, int count) {
  hd_scalar operands[3] = {{0}};
  for (int i = 0; i < count; i++) {
    if (args[i]->kind != HD_CONST) return NULL;
    operands[i] = scalar_of(args[i]);
  }
  hd_dtype type = result_type(kind, args[0]->type);
  return constant(cx, type, type, hd_scalar_apply(kind, args[0]->type, operands));
}

static void check_operands(hd_context *cx, hd_expr_kind kind, const hd_expr *args, int count) {
  hd_dtype type = args[0]->type;
  bool fits = hd_operator_arity(kind) == count && !hd_is_half(type) && type != HD_TUPLE_TYPE;
  for (int i = 1; i < count; i++) fits &= args[i]->type == type;
  if (kind >= HD_FLOOR) fits &= hd_is_float(type);
  if (kind >= HD_BIT_AND && kind <= HD_SHIFT_RIGHT) fits &= !hd_is_float(type);
  if (kind >= HD_NOT && kind <= HD_OR) fits &= type == HD_BOOL;
  if (!fits)
    hd_raise(cx, HD_INTERNAL, "internal error: %s cannot take %s and %s", hd_operator_spelling(kind),
             hd_type_name(type), hd_type_name(args[count - 1]->type));
}

// ---- Logic ----

// Whether `e` is `s < c` or `c <= s`, as hd_is_negative builds them.
static bool is_bound(hd_expr e) {
  return (e->kind == HD_LT || e->kind == HD_LE) && e->args[0]->type == HD_INDEX;
}

static hd_expr excess_of(hd_context *cx, hd_expr bound) {
  return hd_plus(cx, hd_sub(cx, bound->args[0], bound->args[1]), bound->kind == HD_LE ? -1 : 0);
}

static bool implies(hd_context *cx, hd_expr a, hd_expr b) {
  if (a == b) return true;
  // What is below a live size is below its capacity.
  if (a->has_sizes && is_bound(a) && is_bound(b) && !(b->vars & ~a->vars) &&
      hd_sub(cx, excess_of(cx, b), excess_of(cx, a))->hi <= 0)
    return true;
  if (!is_bound(a) || a->kind != b->kind) return false;
  if (a->kind == HD_LT) return a->args[0] == b->args[0] && a->args[1]->integer <= b->args[1]->integer;
  return a->args[1] == b->args[1] && a->args[0]->integer >= b->args[0]->integer;
}

// Keeps `terms` in order of creation, without those that others make needless.
static void add_logic_term(hd_context *cx, hd_expr_kind kind, hd_exprs *terms, hd_expr term) {
  int kept = 0;
  HD_EACH (other, *terms)
    if (kind == HD_AND ? implies(cx, *other, term) : implies(cx, term, *other)) return;
  HD_EACH (other, *terms)
    if (!(kind == HD_AND ? implies(cx, term, *other) : implies(cx, *other, term)))
      terms->items[kept++] = *other;
  terms->count = kept;
  HD_PUSH(cx, *terms, term);
  for (; kept > 0 && terms->items[kept - 1]->id > term->id; kept--)
    terms->items[kept] = terms->items[kept - 1];
  terms->items[kept] = term;
}

hd_expr hd_logic(hd_context *cx, hd_expr_kind kind, const hd_expr *args, int count) {
  hd_expr storage[8];
  hd_exprs terms = {storage, 0, HD_COUNT(storage)};
  for (int i = 0; i < count; i++) {
    if (args[i]->kind == HD_CONST) {
      if (hd_is_true(args[i]) == (kind == HD_OR)) return args[i];
    } else if (args[i]->kind == kind) {
      for (int j = 0; j < args[i]->count; j++) add_logic_term(cx, kind, &terms, args[i]->args[j]);
    } else {
      add_logic_term(cx, kind, &terms, args[i]);
    }
  }
  if (terms.count < 2) return terms.count ? terms.items[0] : hd_bool(cx, kind == HD_AND);
  return hd_intern_operator(cx, kind, HD_BOOL, terms.items, terms.count);
}

hd_expr hd_select(hd_context *cx, hd_expr condition, hd_expr yes, hd_expr no) {
  HD_ASSERT(cx, condition->type == HD_BOOL && yes->type == no->type);
  yes = hd_settle(cx, yes);
  no = hd_settle(cx, no);
  if (condition->kind == HD_CONST || yes == no) return hd_is_true(condition) ? yes : no;
  if (hd_is_false(no)) return hd_and(cx, condition, yes);
  if (hd_is_true(yes)) return hd_binary(cx, HD_OR, condition, no);
  // c ? (d ? a : b) : b  =  c && d ? a : b
  if (yes->kind == HD_SELECT && yes->args[2] == no)
    return hd_select(cx, hd_and(cx, condition, yes->args[0]), yes->args[1], no);
  // A load gives 0 where its predicate is false, and so does a cast of one.
  if (hd_is_zero(no) && yes->kind == HD_LOAD)
    return hd_load(cx, yes->buffer, yes->args[0], hd_and(cx, condition, yes->args[1]));
  if (hd_is_zero(no) && yes->kind == HD_CAST && yes->args[0]->kind == HD_LOAD)
    return hd_cast(cx, yes->type,
                   hd_select(cx, condition, yes->args[0], hd_integer(cx, yes->args[0]->type, 0)));
  return hd_intern_operator(cx, HD_SELECT, yes->type, (hd_expr[]){condition, yes, no}, 3);
}

// ---- Arithmetic ----

hd_expr hd_unary(hd_context *cx, hd_expr_kind kind, hd_expr a) {
  a = hd_settle(cx, a);
  check_operands(cx, kind, &a, 1);
  hd_expr folded = fold(cx, kind, &a, 1);
  if (folded) return folded;
  if (a->type == HD_INDEX && (kind == HD_NEG || a->hi <= 0)) return hd_times(cx, a, -1);
  if (a->type == HD_INDEX && a->lo >= 0) return a;
  if ((kind == HD_NEG || kind == HD_NOT) && a->kind == kind) return a->args[0];
  if (kind == HD_ROUNDED && (a->kind == HD_ROUNDED || a->kind == HD_LOAD || a->kind == HD_CAST)) return a;
  if (kind == HD_NOT && is_bound(a))
    return hd_binary(cx, a->kind == HD_LT ? HD_LE : HD_LT, a->args[1], a->args[0]);
  return hd_intern_operator(cx, kind, a->type, &a, 1);
}

// Identities that hold for every float, NaN and the infinities too. Only the sign of a zero may change.
static hd_expr simplify_arithmetic(hd_context *cx, hd_expr_kind kind, hd_expr a, hd_expr b) {
  switch (kind) {
  case HD_ADD:
    if (equals(a, 0)) return b;
    if (equals(b, 0)) return a;
    if (b->kind == HD_NEG) return hd_sub(cx, a, b->args[0]);
    return a->kind == HD_NEG ? hd_sub(cx, b, a->args[0]) : NULL;
  case HD_SUB: return equals(b, 0) ? a : NULL;
  case HD_MUL:
    if (equals(a, 1) || equals(b, 1)) return equals(a, 1) ? b : a;
    return equals(a, -1) ? hd_unary(cx, HD_NEG, b) : NULL;
  case HD_DIV: return equals(b, 1) ? a : NULL;
  case HD_POW: return equals(b, 1) ? a : equals(b, 2) ? hd_binary(cx, HD_MUL, a, a) : NULL;
  case HD_SCALE: return a->kind != HD_CONST ? NULL : equals(a, 0) ? a : hd_binary(cx, HD_MUL, a, b);
  case HD_MIN:
  case HD_MAX:
    if (a == b) return a;
    if (!hd_is_float(a->type)) return NULL;
    // A number goes second, where it spares the test for NaN.
    if (a->kind == HD_CONST) return hd_binary(cx, kind, b, a);
    return b == hd_combiner_identity(cx, kind, b->type) ? a : NULL;
  default: return NULL;
  }
}

hd_expr hd_binary(hd_context *cx, hd_expr_kind kind, hd_expr a, hd_expr b) {
  hd_expr args[] = {hd_settle(cx, a), hd_settle(cx, b)};
  check_operands(cx, kind, args, 2);
  hd_expr simpler = fold(cx, kind, args, 2);
  if (simpler) return simpler;
  if (kind == HD_AND || kind == HD_OR) return hd_logic(cx, kind, args, 2);
  if (a->type == HD_INDEX) return hd_index_binary(cx, kind == HD_SCALE ? HD_MUL : kind, args[0], args[1]);
  simpler = simplify_arithmetic(cx, kind, a, b);
  return simpler ? simpler : hd_intern_operator(cx, kind, result_type(kind, a->type), args, 2);
}

hd_expr hd_fma(hd_context *cx, hd_expr a, hd_expr b, hd_expr c) {
  hd_expr args[] = {a, b, c};
  check_operands(cx, HD_FMA, args, 3);
  if (!hd_is_float(a->type) || equals(a, 1) || equals(b, 1) || equals(c, 0))
    return hd_add(cx, hd_binary(cx, HD_MUL, a, b), c);
  hd_expr folded = fold(cx, HD_FMA, args, 3);
  return folded ? folded : hd_intern_operator(cx, HD_FMA, a->type, args, 3);
}

hd_expr hd_add(hd_context *cx, hd_expr a, hd_expr b) {
  return hd_binary(cx, HD_ADD, a, b);
}

hd_expr hd_sub(hd_context *cx, hd_expr a, hd_expr b) {
  return hd_binary(cx, HD_SUB, a, b);
}

hd_expr hd_and(hd_context *cx, hd_expr a, hd_expr b) {
  return hd_binary(cx, HD_AND, a, b);
}

// ---- Conversions and reads ----

static bool holds_exactly(hd_dtype wide, hd_dtype narrow) {
  if (narrow == HD_INDEX) return wide == HD_I64;
  if (narrow == HD_BOOL) return wide == HD_INDEX;
  return hd_is_float(wide) && hd_is_float(narrow) && hd_dtype_size(wide) > hd_dtype_size(narrow);
}

hd_expr hd_cast(hd_context *cx, hd_dtype type, hd_expr a) {
  a = hd_settle(cx, a);
  if (a->type == type) return a;
  if (a->kind == HD_CONST) return constant(cx, type, a->type, scalar_of(a));
  if (a->kind == HD_CAST && holds_exactly(a->type, a->args[0]->type)) return hd_cast(cx, type, a->args[0]);
  return hd_intern_operator(cx, HD_CAST, type, &a, 1);
}

hd_expr hd_bitcast(hd_context *cx, hd_dtype type, hd_expr a) {
  HD_ASSERT(cx, type != HD_INDEX && hd_dtype_size(type) == hd_dtype_size(a->type));
  if (a->type == type) return a;
  if (a->kind == HD_BITCAST) return hd_bitcast(cx, type, a->args[0]);
  if (a->kind == HD_CONST) {
    uint64_t bits = 0;
    hd_scalar_write(a->type, &bits, 0, scalar_of(a));
    hd_scalar value = hd_scalar_read(type, &bits, 0);
    if (!hd_is_float(type) || !__builtin_isnan(value.real)) return constant(cx, type, type, value);
  }
  return hd_intern_operator(cx, HD_BITCAST, type, &a, 1);
}

hd_expr hd_call(hd_context *cx, hd_func *func, const hd_expr *indices) {
  int count = func->axes.count;
  hd_expr few[16];
  hd_expr *args = count <= HD_COUNT(few) ? few : HD_ARRAY(cx, hd_expr, count);
  bool is_known = true;
  for (int axis = 0; axis < count; axis++) {
    HD_ASSERT(cx, indices[axis]->type == HD_INDEX);
    args[axis] = hd_settle(cx, indices[axis]);
    is_known &=
        args[axis]->kind == HD_CONST && args[axis]->lo >= 0 && args[axis]->hi < func->axes.extents[axis];
  }
  if (is_known && func->kind == HD_FUNC_DATA && (func->is_table || hd_domain_points(&func->axes) == 1)) {
    int64_t at = hd_ravel(cx, args, func->axes.extents, count)->integer;
    return constant(cx, func->type, func->type, hd_scalar_read(func->type, func->data, at));
  }
  hd_dtype type = func->tuple ? HD_TUPLE_TYPE : func->type;
  return hd_intern(
      cx, (struct hd_expr_node){.kind = HD_CALL, .type = type, .count = count, .args = args, .func = func});
}

hd_expr hd_load(hd_context *cx, hd_array *buffer, hd_expr index, hd_expr predicate) {
  HD_ASSERT(cx, index->type == HD_INDEX && predicate->type == HD_BOOL);
  if (hd_is_false(predicate)) return hd_integer(cx, buffer->type, 0);
  hd_expr args[] = {hd_settle(cx, index), predicate};
  return hd_intern(cx,
                   (struct hd_expr_node){
                       .kind = HD_LOAD, .type = buffer->type, .count = 2, .args = args, .buffer = buffer});
}

// ---- Tuples ----

hd_expr hd_tuple(hd_context *cx, const hd_expr *members, int count) {
  return hd_intern_operator(cx, HD_TUPLE, HD_TUPLE_TYPE, members, count);
}

hd_expr hd_tuple_member(hd_context *cx, hd_dtype type, hd_expr tuple, int member) {
  HD_ASSERT(cx, tuple->type == HD_TUPLE_TYPE);
  if (tuple->kind == HD_TUPLE) return tuple->args[member];
  if (tuple->kind == HD_SELECT)
    return hd_select(cx, tuple->args[0], hd_tuple_member(cx, type, tuple->args[1], member),
                     hd_tuple_member(cx, type, tuple->args[2], member));
  return hd_intern(cx, (struct hd_expr_node){
                           .kind = HD_MEMBER, .type = type, .count = 1, .args = &tuple, .integer = member});
}
