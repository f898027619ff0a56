// Arithmetic on indices, in a canonical form: a sum of atoms with constant coefficients, in order of
// creation. Most of the work is to cancel the divisions and remainders that splitting, fusing and reshaping
// bring.
#include <stdlib.h>

#include "compiler/ir/intern.h"
#include "compiler/ir/scalar.h"
#include "compiler/ir/sizes.h"

enum { INLINE_TERMS = 12 };

typedef struct {
  hd_expr atom;
  int64_t coefficient;
} term;

// A sum being built. Short ones stay on the stack; do not copy one.
typedef struct {
  term *terms;
  int count, capacity;
  int64_t constant;
  term storage[INLINE_TERMS];
} sum;

static int64_t multiply_add(hd_context *cx, int64_t a, int64_t b, int64_t c) {
  int64_t result;
  if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result) ||
      result == INT64_MIN)
    hd_raise(cx, HD_UNSUPPORTED, "an index does not fit in 64 bits");
  return result;
}

hd_linear hd_linear_of(const hd_expr *e) {
  static const int64_t one = 1;
  if ((*e)->kind == HD_SUM) return (hd_linear){(*e)->count, (*e)->args, (*e)->coefficients, (*e)->integer};
  if ((*e)->kind == HD_CONST) return (hd_linear){.constant = (*e)->integer};
  if ((*e)->lo == (*e)->hi) return (hd_linear){.constant = (*e)->lo};
  return (hd_linear){1, e, &one, 0};
}

static void add_atom(hd_context *cx, sum *s, hd_expr atom, int64_t coefficient) {
  if (!s->terms) {
    s->terms = s->storage;
    s->capacity = INLINE_TERMS;
  }
  int at = 0;
  while (at < s->count && s->terms[at].atom->id < atom->id) at++;
  if (at == s->count || s->terms[at].atom != atom) {
    s->terms = hd_reserve(cx, s->terms, s->count, &s->capacity, sizeof(term));
    for (int i = s->count++; i > at; i--) s->terms[i] = s->terms[i - 1];
    s->terms[at] = (term){atom, 0};
  }
  s->terms[at].coefficient = multiply_add(cx, 1, coefficient, s->terms[at].coefficient);
  if (s->terms[at].coefficient) return;
  for (s->count--; at < s->count; at++) s->terms[at] = s->terms[at + 1];
}

static void add(hd_context *cx, sum *s, hd_expr e, int64_t factor) {
  HD_ASSERT(cx, e->type == HD_INDEX);
  hd_linear parts = hd_linear_of(&e);
  s->constant = multiply_add(cx, parts.constant, factor, s->constant);
  for (int i = 0; i < parts.count; i++)
    add_atom(cx, s, parts.atoms[i], multiply_add(cx, parts.coefficients[i], factor, 0));
}

// The divisor, if `e` is a DIV or MOD, as `kind` says, by a positive constant; else 0.
static int64_t divisor_of(hd_expr e, hd_expr_kind kind) {
  return e->kind == kind && e->args[1]->kind == HD_CONST && e->args[1]->integer > 0 ? e->args[1]->integer : 0;
}

static int64_t coefficient_in(hd_expr e, hd_expr atom) {
  hd_linear parts = hd_linear_of(&e);
  for (int i = 0; i < parts.count; i++)
    if (parts.atoms[i] == atom) return parts.coefficients[i];
  return 0;
}

// Joins one pair of neighbouring digits, if there is one:
//   c * (x / c) + x % c              = x
//   c * ((x / c + y) % d) + x % c    = (x + c * y) % (c * d)
static bool join_digits(hd_context *cx, sum *s) {
  for (int i = 0; i < s->count; i++) {
    term low = s->terms[i];
    int64_t c = divisor_of(low.atom, HD_MOD), wanted;
    if (!c || __builtin_mul_overflow(low.coefficient, c, &wanted)) continue;
    for (int j = 0; j < s->count; j++) {
      term high = s->terms[j];
      int64_t d = divisor_of(high.atom, HD_MOD);
      if (high.coefficient != wanted || (!d && !divisor_of(high.atom, HD_DIV))) continue;
      hd_expr x = low.atom->args[0], above = hd_quotient(cx, x, c);
      hd_linear parts = hd_linear_of(&above);
      if (parts.count != 1 || parts.coefficients[0] != 1) continue;
      hd_expr upper = d ? high.atom->args[0] : high.atom;
      if (coefficient_in(upper, parts.atoms[0]) != 1) continue;
      hd_expr whole = hd_add(cx, x, hd_times(cx, hd_sub(cx, upper, above), c));
      add_atom(cx, s, low.atom, -low.coefficient);
      add_atom(cx, s, high.atom, -high.coefficient);
      add(cx, s, d ? hd_remainder(cx, whole, multiply_add(cx, c, d, 0)) : whole, low.coefficient);
      return true;
    }
  }
  return false;
}

// The same for a live size n:  n * (x / n) + x % n = x
static bool join_live_digits(hd_context *cx, sum *s) {
  for (int i = 0; i < s->count; i++) {
    term high = s->terms[i];
    hd_expr quotient = high.atom->kind == HD_MUL && high.atom->has_sizes ? high.atom->args[0] : NULL;
    if (!quotient || quotient->kind != HD_DIV || quotient->args[1] != high.atom->args[1]) continue;
    for (int j = 0; j < s->count; j++) {
      term low = s->terms[j];
      if (low.atom->kind != HD_MOD || low.coefficient != high.coefficient ||
          low.atom->args[0] != quotient->args[0] || low.atom->args[1] != quotient->args[1])
        continue;
      add_atom(cx, s, low.atom, -low.coefficient);
      add_atom(cx, s, high.atom, -high.coefficient);
      add(cx, s, quotient->args[0], low.coefficient);
      return true;
    }
  }
  return false;
}

static hd_expr finish(hd_context *cx, sum *s) {
  while (s->count > 1 && (join_digits(cx, s) || join_live_digits(cx, s))) continue;
  if (s->count == 0) return hd_index(cx, s->constant);
  if (s->count == 1 && s->terms[0].coefficient == 1 && s->constant == 0) return s->terms[0].atom;
  hd_expr few_atoms[INLINE_TERMS];
  int64_t few_coefficients[INLINE_TERMS];
  hd_expr *atoms = s->count <= INLINE_TERMS ? few_atoms : HD_ARRAY(cx, hd_expr, s->count);
  int64_t *coefficients = s->count <= INLINE_TERMS ? few_coefficients : HD_ARRAY(cx, int64_t, s->count);
  for (int i = 0; i < s->count; i++) {
    atoms[i] = s->terms[i].atom;
    coefficients[i] = s->terms[i].coefficient;
  }
  return hd_intern(cx, (struct hd_expr_node){.kind = HD_SUM,
                                             .type = HD_INDEX,
                                             .count = s->count,
                                             .args = atoms,
                                             .coefficients = coefficients,
                                             .integer = s->constant});
}

hd_expr hd_sum(hd_context *cx, const hd_expr *terms, const int64_t *coefficients, int count,
               int64_t constant) {
  sum s = {.constant = constant};
  for (int i = 0; i < count; i++) add(cx, &s, terms[i], coefficients[i]);
  return finish(cx, &s);
}

hd_expr hd_plus(hd_context *cx, hd_expr index, int64_t constant) {
  return hd_sum(cx, &index, (int64_t[]){1}, 1, constant);
}

hd_expr hd_times(hd_context *cx, hd_expr index, int64_t factor) {
  return hd_sum(cx, &index, &factor, 1, 0);
}

// ---- Division ----

// index == factor * high + low
typedef struct {
  hd_expr high, low;
} digits;

static bool is_bounded(hd_expr e) {
  return e->lo > -HD_UNBOUNDED && e->hi < HD_UNBOUNDED;
}

// Moves the multiples of `factor` into `high`. If what is left spans less than one multiple, `low` comes out
// in [0, factor); otherwise its constant does.
static digits split_digits(hd_context *cx, hd_expr index, int64_t factor) {
  hd_linear parts = hd_linear_of(&index);
  sum high = {.constant = hd_floor_divide(parts.constant, factor)};
  sum low = {.constant = hd_floor_remainder(parts.constant, factor)};
  for (int i = 0; i < parts.count; i++) {
    bool divides = parts.coefficients[i] % factor == 0;
    add_atom(cx, divides ? &high : &low, parts.atoms[i], parts.coefficients[i] / (divides ? factor : 1));
  }
  hd_expr rest = finish(cx, &low);
  int64_t carry = hd_floor_divide(rest->lo, factor);
  if (carry && is_bounded(rest) && carry == hd_floor_divide(rest->hi, factor)) {
    high.constant = multiply_add(cx, 1, carry, high.constant);
    rest = hd_plus(cx, rest, -carry * factor);
  }
  return (digits){finish(cx, &high), rest};
}

static bool is_digit(hd_expr e, int64_t base) {
  return e->lo >= 0 && e->hi < base;
}

// The largest factor of `multiple` (of anything, if that is 0) such that index == factor * high + low with
// low in [0, factor); 1 if there is none. The candidates are the common factors of the largest coefficients.
static int64_t split_common_factor(hd_context *cx, hd_expr index, int64_t multiple, digits *out_digits) {
  hd_linear parts = hd_linear_of(&index);
  for (int64_t factor = multiple;;) {
    int64_t largest = 0;
    for (int i = 0; i < parts.count; i++)
      if ((!factor || parts.coefficients[i] % factor) && llabs(parts.coefficients[i]) > largest)
        largest = llabs(parts.coefficients[i]);
    factor = largest ? hd_gcd(factor, largest) : 1;
    if (factor == 1) return 1;
    *out_digits = split_digits(cx, index, factor);
    if (is_digit(out_digits->low, factor)) return factor;
  }
}

static hd_expr by_constant(hd_context *cx, hd_expr_kind kind, hd_expr index, int64_t divisor) {
  return hd_intern_operator(cx, kind, HD_INDEX, (hd_expr[]){index, hd_index(cx, divisor)}, 2);
}

// x / divisor, where no coefficient of x is a multiple of the divisor.
static hd_expr divide_rest(hd_context *cx, hd_expr x, int64_t divisor) {
  // (g * a + b) / (g * c) = a / c                      if 0 <= b < g
  digits split;
  int64_t common = split_common_factor(cx, x, divisor, &split), product;
  if (common > 1) return hd_quotient(cx, split.high, divisor / common);

  // (a % (c * d)) / c = a / c % d
  int64_t modulus = divisor_of(x, HD_MOD);
  if (modulus && modulus % divisor == 0)
    return hd_remainder(cx, hd_quotient(cx, x->args[0], divisor), modulus / divisor);

  // (a / b + y) / c = (a + b * y) / (b * c)
  hd_linear parts = hd_linear_of(&x);
  for (int i = 0; i < parts.count && is_bounded(x); i++) {
    int64_t inner = divisor_of(parts.atoms[i], HD_DIV);
    if (!inner || parts.coefficients[i] != 1 || __builtin_mul_overflow(inner, divisor, &product)) continue;
    hd_expr others = hd_sub(cx, x, parts.atoms[i]);
    return hd_quotient(cx, hd_add(cx, parts.atoms[i]->args[0], hd_times(cx, others, inner)), product);
  }
  return by_constant(cx, HD_DIV, x, divisor);
}

hd_expr hd_quotient(hd_context *cx, hd_expr index, int64_t divisor) {
  HD_ASSERT(cx, divisor > 0 && index->type == HD_INDEX);
  digits split = split_digits(cx, index, divisor);
  return is_digit(split.low, divisor) ? split.high
                                      : hd_add(cx, split.high, divide_rest(cx, split.low, divisor));
}

hd_expr hd_remainder(hd_context *cx, hd_expr index, int64_t divisor) {
  HD_ASSERT(cx, divisor > 0 && index->type == HD_INDEX);
  hd_expr x = split_digits(cx, index, divisor).low;
  if (is_digit(x, divisor)) return x;

  // (g * a + b) % (g * c) = g * (a % c) + b            if 0 <= b < g
  digits split;
  int64_t common = split_common_factor(cx, x, divisor, &split), period;
  if (common > 1)
    return hd_add(cx, hd_times(cx, hd_remainder(cx, split.high, divisor / common), common), split.low);

  // (k * (a % b) + y) % c = (k * a + y) % c            if c divides k * b
  hd_linear parts = hd_linear_of(&x);
  for (int i = 0; i < parts.count; i++) {
    int64_t k = parts.coefficients[i], inner = divisor_of(parts.atoms[i], HD_MOD);
    if (!inner || __builtin_mul_overflow(k, inner, &period) || period % divisor) continue;
    hd_expr terms[] = {x, parts.atoms[i], parts.atoms[i]->args[0]};
    return hd_remainder(cx, hd_sum(cx, terms, (int64_t[]){1, -k, k}, 3, 0), divisor);
  }
  return by_constant(cx, HD_MOD, x, divisor);
}

// ---- Comparison ----

// The result is `s < c` or `c <= s`, where s has no constant and its first coefficient is positive.
hd_expr hd_is_negative(hd_context *cx, hd_expr index) {
  if (index->hi < 0 || index->lo >= 0) return hd_bool(cx, index->hi < 0);
  if (index->has_sizes && index->has_indices) {
    hd_expr most = hd_live_bound(cx, index, true), least = hd_live_bound(cx, index, false);
    if ((most && most->hi < 0) || (least && least->lo >= 0)) return hd_bool(cx, most && most->hi < 0);
  }

  // g * a + b < 0  is  a < 0                           if 0 <= b < g
  digits split;
  if (split_common_factor(cx, index, 0, &split) > 1) return hd_is_negative(cx, split.high);

  hd_linear parts = hd_linear_of(&index);
  bool is_upper = parts.coefficients[0] > 0;
  hd_expr s = hd_times(cx, hd_plus(cx, index, -parts.constant), is_upper ? 1 : -1);
  int64_t limit = is_upper ? -parts.constant : multiply_add(cx, 1, parts.constant, 1);

  // a / c < k  is  a < k * c
  int64_t divisor = divisor_of(s, HD_DIV);
  if (divisor && is_bounded(s)) {
    hd_expr excess = hd_plus(cx, s->args[0], multiply_add(cx, -limit, divisor, 0));
    return hd_is_negative(cx, is_upper ? excess : hd_sum(cx, &excess, (int64_t[]){-1}, 1, -1));
  }
  hd_expr c = hd_index(cx, limit);
  return is_upper ? hd_intern_operator(cx, HD_LT, HD_BOOL, (hd_expr[]){s, c}, 2)
                  : hd_intern_operator(cx, HD_LE, HD_BOOL, (hd_expr[]){c, s}, 2);
}

hd_expr hd_below(hd_context *cx, hd_expr index, int64_t limit) {
  if (hd_is_live(cx, limit)) return hd_is_negative(cx, hd_sub(cx, index, hd_size_expr(cx, limit)));
  return index->hi < limit ? hd_bool(cx, true) : hd_is_negative(cx, hd_plus(cx, index, -limit));
}

hd_expr hd_within(hd_context *cx, hd_expr index, int64_t extent) {
  if (extent <= 0) return hd_bool(cx, false);
  if (index->lo >= 0) return hd_below(cx, index, extent);
  return hd_and(cx, hd_is_negative(cx, hd_sum(cx, &index, (int64_t[]){-1}, 1, -1)),
                hd_below(cx, index, extent));
}

static hd_expr is_zero(hd_context *cx, hd_expr index) {
  if (index->lo > 0 || index->hi < 0 || index->kind == HD_CONST) return hd_bool(cx, hd_is_zero(index));
  if (index->lo == 0) return hd_below(cx, index, 1);
  if (index->hi == 0) return hd_below(cx, hd_times(cx, index, -1), 1);
  int64_t constant = hd_linear_of(&index).constant;
  hd_expr sides[] = {hd_plus(cx, index, -constant), hd_index(cx, -constant)};
  return hd_intern_operator(cx, HD_EQ, HD_BOOL, sides, 2);
}

static hd_expr extreme(hd_context *cx, hd_expr_kind kind, hd_expr a, hd_expr b) {
  hd_expr excess = hd_sub(cx, a, b);
  if (excess->hi <= 0 || a->hi <= b->lo) return kind == HD_MIN ? a : b;
  if (excess->lo >= 0 || b->hi <= a->lo) return kind == HD_MIN ? b : a;
  bool swap = a->kind == HD_CONST;
  return hd_intern_operator(cx, kind, HD_INDEX, (hd_expr[]){swap ? b : a, swap ? a : b}, 2);
}

hd_expr hd_index_binary(hd_context *cx, hd_expr_kind kind, hd_expr a, hd_expr b) {
  hd_expr both[] = {a, b};
  bool by_positive = b->kind == HD_CONST && b->integer > 0;
  switch (kind) {
  case HD_ADD: return hd_sum(cx, both, (int64_t[]){1, 1}, 2, 0);
  case HD_SUB: return hd_sum(cx, both, (int64_t[]){1, -1}, 2, 0);
  case HD_LT: return hd_is_negative(cx, hd_sub(cx, a, b));
  case HD_LE: return hd_is_negative(cx, hd_sum(cx, both, (int64_t[]){1, -1}, 2, -1));
  case HD_EQ: return is_zero(cx, hd_sub(cx, a, b));
  case HD_BIT_XOR:
    if (hd_is_zero(a) || hd_is_zero(b)) return hd_is_zero(a) ? b : a;
    break;
  case HD_MIN:
  case HD_MAX: return extreme(cx, kind, a, b);
  case HD_MUL:
    if (a->kind == HD_CONST) return hd_times(cx, b, a->integer);
    if (b->kind == HD_CONST) return hd_times(cx, a, b->integer);
    if (hd_is_size(b)) return hd_live_binary(cx, kind, a, b);
    if (hd_is_size(a)) return hd_live_binary(cx, kind, b, a);
    break;
  case HD_DIV:
    if (by_positive) return hd_quotient(cx, a, b->integer);
    if (hd_is_size(b)) return hd_live_binary(cx, kind, a, b);
    break;
  case HD_MOD:
    if (by_positive) return hd_remainder(cx, a, b->integer);
    if (hd_is_size(b)) return hd_live_binary(cx, kind, a, b);
    break;
  default: break;
  }
  return hd_intern_operator(cx, kind, HD_INDEX, both, 2);
}

// ---- Positions and strides ----

hd_expr hd_ravel(hd_context *cx, const hd_expr *indices, const int64_t *extents, int count) {
  if (count > 1 && hd_any_is_live(cx, extents + 1, count - 1))
    return hd_live_ravel(cx, indices, extents, count);
  sum s = {0};
  int64_t stride = 1;
  for (int axis = count - 1; axis >= 0; axis--) {
    add(cx, &s, indices[axis], stride);
    if (axis) stride = multiply_add(cx, stride, extents[axis], 0);
  }
  return finish(cx, &s);
}

void hd_unravel(hd_context *cx, hd_expr position, const int64_t *extents, int count, hd_expr *out_indices) {
  if (count > 1 && hd_any_is_live(cx, extents + 1, count - 1)) {
    hd_live_unravel(cx, position, extents, count, out_indices);
    return;
  }
  for (int axis = count - 1; axis > 0; axis--) {
    int64_t extent = extents[axis] > 0 ? extents[axis] : 1;
    out_indices[axis] = hd_remainder(cx, position, extent);
    position = hd_quotient(cx, position, extent);
  }
  if (count) out_indices[0] = hd_settle(cx, position);
}

bool hd_split_stride(hd_context *cx, hd_expr index, hd_expr var, int64_t *out_stride, hd_expr *out_rest) {
  *out_stride = coefficient_in(index, var);
  *out_rest = hd_sum(cx, (hd_expr[]){index, var}, (int64_t[]){1, -*out_stride}, 2, 0);
  return !hd_depends(cx, *out_rest, var);
}

bool hd_is_multiple(hd_expr index, int64_t factor) {
  hd_linear parts = hd_linear_of(&index);
  for (int i = 0; i < parts.count; i++)
    if (parts.coefficients[i] % factor) return false;
  return parts.constant % factor == 0;
}
