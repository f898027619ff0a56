// Operators on single values, and the rules for their types.
#include "compiler/base/text.h"
#include "compiler/ir/scalar.h"
#include "compiler/ir/sizes.h"
#include "compiler/lang/evaluate.h"

#include <inttypes.h>
#include <math.h>

hd_term hd_term_integer(int64_t value) {
  return (hd_term){HD_TERM_INTEGER, .integer = value};
}

hd_term hd_term_truth(bool value) {
  return (hd_term){HD_TERM_TRUTH, .integer = value};
}

hd_term hd_term_real(double value) {
  return (hd_term){HD_TERM_REAL, .real = value};
}

hd_term hd_term_expr(hd_expr expr, bool is_firm) {
  return (hd_term){HD_TERM_EXPR, .is_firm = is_firm, .expr = expr};
}

hd_term hd_term_settle(hd_term term) {
  if (term.kind != HD_TERM_EXPR || term.expr->kind != HD_CONST) return term;
  if (hd_is_float(term.expr->type)) return hd_term_real(term.expr->real);
  return term.expr->type == HD_BOOL ? hd_term_truth(term.expr->integer) : hd_term_integer(term.expr->integer);
}

static bool is_number(hd_term term) {
  return term.kind != HD_TERM_EXPR;
}

static double real_of(hd_term number) {
  return number.kind == HD_TERM_REAL ? number.real : (double)number.integer;
}

// ---- Types ----

hd_dtype hd_widened(hd_dtype type) {
  return hd_is_half(type) ? HD_F32 : type;
}

hd_dtype hd_term_type(const hd_scope *scope, hd_term term) {
  switch (term.kind) {
  case HD_TERM_INTEGER:
    return term.integer > -HD_UNBOUNDED && term.integer < HD_UNBOUNDED ? HD_INDEX : HD_I64;
  case HD_TERM_TRUTH: return HD_BOOL;
  case HD_TERM_REAL: return scope->real_type;
  case HD_TERM_EXPR: break;
  }
  return term.expr->type;
}

hd_expr hd_term_cast(const hd_scope *scope, hd_term term, hd_dtype type) {
  if (term.kind == HD_TERM_EXPR) return hd_cast(scope->cx, type, term.expr);
  return term.kind == HD_TERM_REAL ? hd_real(scope->cx, type, term.real)
                                   : hd_integer(scope->cx, type, term.integer);
}

hd_expr hd_term_adapt(const hd_scope *scope, hd_location where, hd_term term, hd_dtype type) {
  hd_context *cx = scope->cx;
  hd_dtype own = hd_term_type(scope, term);
  if (term.kind == HD_TERM_REAL && !hd_is_float(type) && term.real != floor(term.real))
    hd_refuse(scope, where, "%s is no value of type %s", hd_format_real(cx, term.real, false),
              hd_type_name(type));
  bool drops_fraction = !is_number(term) && hd_is_float(own) && !hd_is_float(type);
  if (drops_fraction || (term.is_firm && own != HD_BOOL && hd_widened(own) != hd_widened(type)))
    hd_refuse(scope, where, "the types %s and %s differ, and one needs a cast", hd_type_name(type),
              hd_type_name(own));
  return hd_term_cast(scope, term, type);
}

// A truth counts as 0 or 1 of any type.
static bool holds_to_type(hd_term term) {
  return term.is_firm && term.expr->type != HD_BOOL;
}

// The type in which `a` and `b` meet. It is never f16 or bf16.
static hd_dtype common_type(const hd_scope *scope, hd_term a, hd_term b) {
  hd_dtype left = hd_widened(hd_term_type(scope, a)), right = hd_widened(hd_term_type(scope, b));
  if (holds_to_type(a) || right == HD_BOOL) return left;
  if (holds_to_type(b) || left == HD_BOOL) return right;
  if (hd_is_float(left) || hd_is_float(right)) return scope->real_type;
  return left == HD_INDEX ? right : left;
}

// The type that holds both with no arithmetic: a moved f16 stays f16, and a bool beside 0 stays bool.
static hd_dtype choice_type(const hd_scope *scope, hd_term a, hd_term b) {
  if (is_number(a) && !is_number(b)) return choice_type(scope, b, a);
  hd_dtype own = hd_term_type(scope, a);
  if (own == hd_term_type(scope, b)) return own;
  if (!is_number(a) && hd_term_settle(b).kind != HD_TERM_EXPR && (is_number(b) || hd_is_half(own))) {
    double value = real_of(hd_term_settle(b));
    if (own == HD_BOOL && (value == 0 || value == 1)) return own;
    if (hd_is_half(own) && !b.is_firm && (isnan(value) || hd_real(scope->cx, own, value)->real == value))
      return own;
  }
  return common_type(scope, a, b);
}

// The type in which `kind` is done on operands that meet in `type`.
static hd_dtype operating_type(const hd_scope *scope, hd_location where, hd_expr_kind kind, hd_dtype type,
                               bool is_firm) {
  bool on_bits = kind >= HD_BIT_AND && kind <= HD_SHIFT_RIGHT, on_floats = kind >= HD_FLOOR;
  if (on_bits ? hd_is_float(type) : on_floats && is_firm && !hd_is_float(type))
    hd_refuse(scope, where, "%s takes %s, not %s", hd_operator_spelling(kind),
              on_bits ? "integers" : "floats", hd_type_name(type));
  if (on_floats && !hd_is_float(type)) return scope->real_type;
  if (type == HD_INDEX || type == HD_BOOL) return on_bits ? HD_I64 : HD_INDEX;
  return type;
}

// ---- Numbers ----

static bool is_comparison(hd_expr_kind kind) {
  return kind == HD_LT || kind == HD_LE || kind == HD_EQ;
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *out_power) {
  for (*out_power = 1; exponent; exponent /= 2) {
    if (exponent % 2 && __builtin_mul_overflow(*out_power, base, out_power)) return true;
    if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return true;
  }
  return false;
}

static hd_term apply_to_integers(const hd_scope *scope, hd_location where, hd_expr_kind kind, int64_t a,
                                 int64_t b) {
  int64_t result = hd_scalar_apply(kind, HD_INDEX, (hd_scalar[]){{.integer = a}, {.integer = b}}).integer;
  bool overflows = false;
  if (kind == HD_ADD) overflows = __builtin_add_overflow(a, b, &result);
  if (kind == HD_SUB) overflows = __builtin_sub_overflow(a, b, &result);
  if (kind == HD_MUL) overflows = __builtin_mul_overflow(a, b, &result);
  if (kind == HD_POW) overflows = power_overflows(a, b, &result);
  if (kind == HD_SHIFT_LEFT) overflows = b < 0 || b > 63 || result >> b != a;
  if (kind == HD_NEG || kind == HD_ABS || (kind == HD_DIV && b == -1)) overflows = a == INT64_MIN;
  if (overflows) hd_refuse(scope, where, "a value overflows a 64-bit integer");
  return is_comparison(kind) ? hd_term_truth(result) : hd_term_integer(result);
}

// A unary operator ignores `b`.
static hd_term apply_to_numbers(const hd_scope *scope, hd_location where, hd_expr_kind kind, hd_term a,
                                hd_term b) {
  bool are_integers = a.kind != HD_TERM_REAL && b.kind != HD_TERM_REAL;
  if (are_integers && (kind < HD_FLOOR || (kind == HD_POW && b.integer >= 0)))
    return apply_to_integers(scope, where, kind, a.integer, b.integer);
  operating_type(scope, where, kind, HD_F64, false);
  hd_scalar result = hd_scalar_apply(kind, HD_F64, (hd_scalar[]){{.real = real_of(a)}, {.real = real_of(b)}});
  if (is_comparison(kind)) return hd_term_truth(result.integer);
  // A rounded number can then serve as a size.
  bool is_whole = kind >= HD_FLOOR && kind <= HD_ROUND && fabs(result.real) < 0x1p63;
  return is_whole ? hd_term_integer((int64_t)result.real) : hd_term_real(result.real);
}

// ---- Operators ----

static hd_expr truth_of(const hd_scope *scope, hd_term term) {
  return hd_term_cast(scope, term, HD_BOOL);
}

hd_term hd_term_unary(const hd_scope *scope, hd_location where, hd_expr_kind kind, hd_term a) {
  if (kind == HD_NOT)
    return is_number(a) ? hd_term_truth(real_of(a) == 0)
                        : hd_term_expr(hd_unary(scope->cx, kind, truth_of(scope, a)), a.is_firm);
  hd_dtype type = hd_widened(hd_term_type(scope, a));
  if (kind >= HD_FLOOR && kind <= HD_ROUND && !hd_is_float(type)) return a;
  if (is_number(a)) return apply_to_numbers(scope, where, kind, a, a);
  type = operating_type(scope, where, kind, type, holds_to_type(a));
  return hd_term_expr(hd_unary(scope->cx, kind, hd_term_cast(scope, a, type)), holds_to_type(a));
}

static hd_term apply_logic(const hd_scope *scope, hd_expr_kind kind, hd_term a, hd_term b) {
  if (is_number(a) && is_number(b)) {
    bool left = real_of(a) != 0, right = real_of(b) != 0;
    return hd_term_truth(kind == HD_AND ? left && right : left || right);
  }
  return hd_term_expr(hd_binary(scope->cx, kind, truth_of(scope, a), truth_of(scope, b)),
                      a.is_firm || b.is_firm);
}

static void check_divisor(const hd_scope *scope, hd_location where, hd_term a, hd_term b) {
  // An element of a tensor may be divided by zero, as it may at run time.
  bool is_exact = is_number(a) || common_type(scope, a, b) == HD_INDEX;
  if (is_exact && is_number(b) && real_of(b) == 0 && !scope->is_empty)
    hd_refuse(scope, where, "a value is divided by zero");
}

static hd_term apply_binary(const hd_scope *scope, hd_location where, hd_expr_kind kind, hd_term a,
                            hd_term b) {
  hd_context *cx = scope->cx;
  hd_dtype type = common_type(scope, a, b);
  if (type == HD_BOOL && (kind == HD_MIN || kind == HD_BIT_AND)) kind = HD_AND;
  if (type == HD_BOOL && (kind == HD_MAX || kind == HD_BIT_OR)) kind = HD_OR;
  if (type == HD_BOOL && kind == HD_BIT_XOR)
    return hd_term_unary(scope, where, HD_NOT, hd_term_binary(scope, where, HD_EQ, a, b));
  if (kind == HD_AND || kind == HD_OR) return apply_logic(scope, kind, a, b);
  if (kind == HD_DIV || kind == HD_MOD) check_divisor(scope, where, a, b);
  if (is_number(a) && is_number(b)) return apply_to_numbers(scope, where, kind, a, b);

  bool is_firm = holds_to_type(a) || holds_to_type(b);
  type = operating_type(scope, where, kind, type, is_firm);
  hd_expr left = hd_term_adapt(scope, where, a, type), right = hd_term_adapt(scope, where, b, type);
  bool is_second = b.is_present && right->kind != HD_MUL, is_first = a.is_present && left->kind != HD_MUL;
  if (kind == HD_MUL && hd_is_float(type) && (is_first || is_second)) { // the absent factor goes second
    hd_term product = hd_term_expr(
        is_second ? hd_binary(cx, kind, left, right) : hd_binary(cx, kind, right, left), is_firm);
    product.is_present = is_second ? b.is_present : a.is_present;
    return product;
  }
  if (kind != HD_MUL || !hd_is_float(type) || !(a.is_table || b.is_table))
    return hd_term_expr(hd_binary(cx, kind, left, right), is_firm);
  hd_term product =
      hd_term_expr(hd_binary(cx, HD_SCALE, a.is_table ? left : right, a.is_table ? right : left), is_firm);
  product.is_table = a.is_table && b.is_table;
  return product;
}

static bool is_size(hd_term term) {
  return !is_number(term) && !term.is_firm && hd_is_size(term.expr);
}

// Where the ranges of sizes settle a result, it is the number that it would be if they were fixed.
hd_term hd_term_binary(const hd_scope *scope, hd_location where, hd_expr_kind kind, hd_term a, hd_term b) {
  hd_term result = apply_binary(scope, where, kind, a, b);
  bool is_of_sizes = (is_size(a) || is_number(a)) && (is_size(b) || is_number(b));
  return is_of_sizes ? hd_term_settle(result) : result;
}

hd_term hd_term_select(const hd_scope *scope, hd_location where, hd_term condition, hd_term yes, hd_term no) {
  if (is_number(condition)) return real_of(condition) != 0 ? yes : no;
  hd_dtype type = choice_type(scope, yes, no);
  hd_expr if_true = hd_term_adapt(scope, where, yes, type), if_false = hd_term_adapt(scope, where, no, type);
  hd_expr test = truth_of(scope, condition), always = hd_bool(scope->cx, true);
  hd_term choice =
      hd_term_expr(hd_select(scope->cx, test, if_true, if_false),
                   (type == HD_BOOL && !is_size(condition)) || holds_to_type(yes) || holds_to_type(no));
  if (!yes.is_present && !no.is_present) return choice;
  if (test->reads) hd_raise_at(scope->cx, where, "indices alone can decide where a value is absent");
  hd_expr is_present = hd_select(scope->cx, test, yes.is_present ? yes.is_present : always,
                                 no.is_present ? no.is_present : always);
  if (!hd_is_true(is_present)) choice.is_present = is_present;
  return choice;
}
