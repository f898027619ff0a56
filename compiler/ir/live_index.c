// Arithmetic on indices that meet sizes which vary. Only as much is simplified as lets a reshape, or a fusion
// of loops, cancel against its inverse.
#include <stdlib.h>

#include "compiler/ir/intern.h"
#include "compiler/ir/scalar.h"
#include "compiler/ir/sizes.h"

// ---- Products of sizes ----

// coefficient * the product of `factors`, which are in order of creation
typedef struct {
  int64_t coefficient;
  hd_exprs factors;
} product;

static void multiply(hd_context *cx, product *p, hd_expr size) {
  if (size->kind == HD_MUL) {
    multiply(cx, p, size->args[0]);
    multiply(cx, p, size->args[1]);
    return;
  }
  hd_linear parts = hd_linear_of(&size);
  int64_t common = parts.count ? llabs(parts.constant) : parts.constant;
  for (int i = 0; i < parts.count; i++) common = hd_gcd(common, llabs(parts.coefficients[i]));
  if (__builtin_mul_overflow(p->coefficient, common, &p->coefficient))
    hd_raise(cx, HD_UNSUPPORTED, "a size does not fit in 64 bits");
  if (!parts.count) return;
  if (common > 1) {
    multiply(cx, p, hd_quotient(cx, size, common));
    return;
  }
  HD_PUSH(cx, p->factors, size);
  for (int at = p->factors.count - 1; at > 0 && p->factors.items[at - 1]->id > size->id; at--) {
    p->factors.items[at] = p->factors.items[at - 1];
    p->factors.items[at - 1] = size;
  }
}

static product product_of(hd_context *cx, hd_expr size) {
  product p = {.coefficient = 1};
  multiply(cx, &p, size);
  return p;
}

static hd_expr plain(hd_context *cx, hd_expr_kind kind, hd_expr a, hd_expr b) {
  return hd_intern_operator(cx, kind, HD_INDEX, (hd_expr[]){a, b}, 2);
}

static hd_expr expr_of(hd_context *cx, product p) {
  hd_expr all = NULL;
  HD_EACH (factor, p.factors) all = all ? plain(cx, HD_MUL, all, *factor) : *factor;
  return all ? hd_times(cx, all, p.coefficient) : hd_index(cx, p.coefficient);
}

// Takes each factor of `divisor` out of `p`. False if it lacks one.
static bool cancel(product *p, product divisor) {
  HD_EACH (factor, divisor.factors) {
    int at = 0;
    while (at < p->factors.count && p->factors.items[at] != *factor) at++;
    if (at == p->factors.count) return false;
    for (p->factors.count--; at < p->factors.count; at++) p->factors.items[at] = p->factors.items[at + 1];
  }
  return true;
}

// NULL unless the one is plainly a multiple of the other.
static hd_expr exact_quotient(hd_context *cx, hd_expr size, hd_expr divisor) {
  product p = product_of(cx, size), d = product_of(cx, divisor);
  if (d.coefficient < 1 || p.coefficient % d.coefficient || !cancel(&p, d)) return NULL;
  p.coefficient /= d.coefficient;
  return expr_of(cx, p);
}

// ---- Operators ----

// A constant factor stays outside, where the alignment of an address can be seen.
static hd_expr times_size(hd_context *cx, hd_expr index, hd_expr size) {
  product p = product_of(cx, size);
  if (hd_is_size(index)) {
    multiply(cx, &p, index);
    return expr_of(cx, p);
  }
  return hd_times(cx, plain(cx, HD_MUL, index, expr_of(cx, (product){1, p.factors})), p.coefficient);
}

static bool is_digit(hd_context *cx, hd_expr index, hd_expr size) {
  return index->lo >= 0 && hd_is_true(hd_is_negative(cx, hd_sub(cx, index, size)));
}

// Whether index == high * size + low, with low in [0, size).
static bool split_digits(hd_context *cx, hd_expr index, hd_expr size, hd_expr *out_high, hd_expr *out_low) {
  hd_linear parts = hd_linear_of(&index);
  *out_high = hd_index(cx, 0);
  *out_low = index;
  for (int i = 0; i < parts.count; i++) {
    hd_expr atom = parts.atoms[i];
    if (atom->kind != HD_MUL || !hd_is_size(atom->args[1]) || hd_is_size(atom)) continue;
    hd_expr times = exact_quotient(cx, hd_times(cx, atom->args[1], parts.coefficients[i]), size);
    if (!times) continue;
    *out_high = hd_add(cx, *out_high, hd_binary(cx, HD_MUL, atom->args[0], times));
    *out_low = hd_sub(cx, *out_low, hd_times(cx, atom, parts.coefficients[i]));
  }
  return is_digit(cx, *out_low, size);
}

hd_expr hd_live_binary(hd_context *cx, hd_expr_kind kind, hd_expr index, hd_expr size) {
  if (kind == HD_MUL) return times_size(cx, index, size);
  if (hd_is_zero(index)) return index;
  hd_expr high = hd_is_size(index) ? exact_quotient(cx, index, size) : NULL, low = hd_index(cx, 0);
  if (high || split_digits(cx, index, size, &high, &low)) return kind == HD_DIV ? high : low;
  return plain(cx, kind, index, size);
}

// ---- Positions ----

// Its range may reach below 0, though the plan's conditions keep it from doing so.
static hd_expr extent_of(hd_context *cx, int64_t size) {
  return hd_is_live(cx, size) ? hd_binary(cx, HD_MAX, hd_size_expr(cx, size), hd_index(cx, 0))
                              : hd_index(cx, size > 0 ? size : 1);
}

void hd_live_unravel(hd_context *cx, hd_expr position, const int64_t *extents, int count,
                     hd_expr *out_indices) {
  for (int axis = count - 1; axis > 0; axis--) {
    out_indices[axis] = hd_binary(cx, HD_MOD, position, extent_of(cx, extents[axis]));
    position = hd_binary(cx, HD_DIV, position, extent_of(cx, extents[axis]));
  }
  // A load then needs no test, although the quotient's range is that for the least live sizes.
  out_indices[0] = hd_binary(cx, HD_MIN, position, hd_index(cx, hd_capacity(cx, extents[0]) - 1));
}

// The position that hd_live_unravel made these indices of, or NULL. The last extent is live.
static hd_expr unravelled_position(hd_context *cx, const hd_expr *indices, const int64_t *extents,
                                   int count) {
  hd_expr last = indices[count - 1], *again = HD_ARRAY(cx, hd_expr, count);
  if (last->kind != HD_MOD) return NULL;
  hd_live_unravel(cx, last->args[0], extents, count, again);
  for (int axis = 0; axis < count; axis++)
    if (hd_capacity(cx, extents[axis]) > 1 && again[axis] != indices[axis]) return NULL;
  return last->args[0];
}

hd_expr hd_live_ravel(hd_context *cx, const hd_expr *indices, const int64_t *extents, int count) {
  if (extents[0] == 1 && hd_is_zero(indices[0])) return hd_ravel(cx, indices + 1, extents + 1, count - 1);
  int last = count - 1;
  hd_expr position = hd_is_live(cx, extents[last]) ? unravelled_position(cx, indices, extents, count) : NULL;
  if (position) return position;
  hd_expr outer = hd_ravel(cx, indices, extents, last);
  return hd_add(cx, hd_binary(cx, HD_MUL, outer, extent_of(cx, extents[last])), indices[last]);
}

// ---- Arrays ----

void hd_set_tight_strides(hd_context *cx, hd_strided_axes axes) {
  int64_t stride = 1;
  for (int i = axes.count; i-- > 0;) {
    int64_t extent = axes.items[i].extent;
    bool is_tight = stride != 1 && !hd_any_is_counted(cx, &extent, 1) && hd_least_size(cx, extent) >= 0;
    axes.items[i].stride = stride;
    stride = hd_size_apply(cx, HD_MUL, stride, is_tight ? extent : hd_capacity(cx, extent));
  }
}

static bool is_dense_with_next(hd_context *cx, const hd_strided_axis *axis) {
  return axis->stride == hd_size_apply(cx, HD_MUL, axis[1].stride, axis[1].extent);
}

hd_strided_axes hd_join_unravelled(hd_context *cx, hd_strided_axes axes) {
  hd_expr *places = HD_ARRAY(cx, hd_expr, axes.count);
  int64_t *extents = HD_ARRAY(cx, int64_t, axes.count);
  for (int i = 0; i < axes.count; i++) {
    places[i] = axes.items[i].at;
    extents[i] = axes.items[i].extent;
  }
  hd_strided_axes joined = {0};
  for (int first = 0, next; first < axes.count; first = next) {
    hd_strided_axis axis = axes.items[first];
    next = first + 1;
    for (int last = next; last < axes.count && is_dense_with_next(cx, &axes.items[last - 1]); last++) {
      int count = last - first + 1;
      hd_expr position = hd_is_live(cx, extents[last])
                             ? unravelled_position(cx, places + first, extents + first, count)
                             : NULL;
      if (!position) continue;
      axis =
          (hd_strided_axis){hd_size_product(cx, extents + first, count), axes.items[last].stride, position};
      next = last + 1;
    }
    HD_PUSH(cx, joined, axis);
  }
  return joined;
}

hd_expr hd_strided_index(hd_context *cx, hd_strided_axes axes) {
  hd_expr index = hd_index(cx, 0);
  HD_EACH (axis, axes)
    index = hd_add(cx, index, hd_binary(cx, HD_MUL, axis->at, hd_size_expr(cx, axis->stride)));
  return index;
}

hd_expr hd_within_axes(hd_context *cx, hd_strided_axes axes, bool is_live) {
  hd_expr inside = hd_bool(cx, true);
  HD_EACH (axis, axes)
    inside =
        hd_and(cx, inside, hd_within(cx, axis->at, is_live ? axis->extent : hd_capacity(cx, axis->extent)));
  return inside;
}

// ---- Bounds ----

static hd_expr constant_bound(hd_context *cx, hd_expr e, bool is_upper) {
  int64_t bound = is_upper ? e->hi : e->lo;
  return bound > -HD_UNBOUNDED && bound < HD_UNBOUNDED ? hd_index(cx, bound) : NULL;
}

static hd_expr bound_of_sum(hd_context *cx, hd_expr e, bool is_upper) {
  hd_expr *bounds = HD_ARRAY(cx, hd_expr, e->count);
  for (int i = 0; i < e->count; i++) {
    bounds[i] = hd_live_bound(cx, e->args[i], is_upper == (e->coefficients[i] > 0));
    if (!bounds[i]) return NULL;
  }
  return hd_sum(cx, bounds, e->coefficients, e->count, e->integer);
}

// Of a MUL, DIV or MOD by a size or a constant that is not negative.
static hd_expr bound_of_scaled(hd_context *cx, hd_expr e, bool is_upper) {
  hd_expr by = e->args[1], bound = hd_live_bound(cx, e->args[0], is_upper);
  if (e->kind == HD_MOD)
    return is_upper ? hd_binary(cx, HD_MAX, hd_plus(cx, by, -1), hd_index(cx, 0)) : hd_index(cx, 0);
  if (!bound) return NULL;
  // An upper bound is mostly a size less 1, and it is that size whose factors may cancel.
  hd_expr past = hd_plus(cx, bound, 1);
  if (e->kind == HD_MUL)
    return is_upper ? hd_sub(cx, hd_binary(cx, HD_MUL, past, by), by) : hd_binary(cx, HD_MUL, bound, by);
  hd_expr exact = is_upper && by->lo > 0 ? exact_quotient(cx, past, by) : NULL;
  return exact ? hd_plus(cx, exact, -1) : hd_binary(cx, HD_DIV, bound, by);
}

static hd_expr bound_of_choice(hd_context *cx, hd_expr e, bool is_upper) {
  hd_expr_kind kind = e->kind != HD_SELECT ? e->kind : is_upper ? HD_MAX : HD_MIN;
  hd_expr a = hd_live_bound(cx, e->args[e->count - 2], is_upper),
          b = hd_live_bound(cx, e->args[e->count - 1], is_upper);
  if (a && b) return hd_binary(cx, kind, a, b);
  return (kind == HD_MIN) != is_upper ? NULL : a ? a : b;
}

hd_expr hd_live_bound(hd_context *cx, hd_expr index, bool is_upper) {
  if (hd_is_size(index)) return index;
  if (index->live && is_upper) return hd_plus(cx, index->live, -1);
  hd_expr bound = NULL;
  if (index->kind == HD_SUM) bound = bound_of_sum(cx, index, is_upper);
  if (index->kind == HD_MIN || index->kind == HD_MAX || index->kind == HD_SELECT)
    bound = bound_of_choice(cx, index, is_upper);
  bool is_scaled = index->kind == HD_MUL || index->kind == HD_DIV || index->kind == HD_MOD;
  if (is_scaled && !index->args[1]->has_indices && !index->args[1]->reads && index->args[1]->lo >= 0)
    bound = bound_of_scaled(cx, index, is_upper);
  return bound ? bound : constant_bound(cx, index, is_upper);
}
