// The functions that expressions can call.
#include "compiler/base/text.h"
#include "compiler/ir/scalar.h"
#include "compiler/ir/sizes.h"
#include "compiler/lang/evaluate.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct {
  const char *name;
  int fewest, most; // arguments
  // One of these: the first takes a call whole, and the second goes member by member.
  hd_operand (*whole)(const hd_scope *scope, const hd_syntax *call);
  hd_member_function *member;
  hd_expr_kind kind;  // for those that share their code
  bool is_unreserved; // a user's op of this name wins, so adding the function changes no stored file
} function;

static const function *find_function(const char *name);

static hd_expr_kind kind_of(const hd_syntax *call) {
  return find_function(call->text)->kind;
}

static hd_term apply(const hd_scope *scope, const hd_syntax *call, hd_term a, hd_expr_kind kind, hd_term b) {
  return hd_term_binary(scope, call->where, kind, a, b);
}

// ---- Member by member ----

static hd_term apply_operator(const hd_scope *scope, const hd_syntax *call, const hd_term *arguments) {
  return call->count == 1 ? hd_term_unary(scope, call->where, kind_of(call), arguments[0])
                          : apply(scope, call, arguments[0], kind_of(call), arguments[1]);
}

static hd_term clamp(const hd_scope *scope, const hd_syntax *call, const hd_term *arguments) {
  return apply(scope, call, apply(scope, call, arguments[0], HD_MAX, arguments[1]), HD_MIN, arguments[2]);
}

static hd_term ceil_div(const hd_scope *scope, const hd_syntax *call, const hd_term *arguments) {
  hd_term a = arguments[0], b = arguments[1], one = hd_term_integer(1);
  if (hd_is_float(hd_term_type(scope, a)) || hd_is_float(hd_term_type(scope, b)))
    hd_raise_at(scope->cx, call->where, "%s takes integers", call->text);
  hd_term slack = apply(scope, call, b, b.kind == HD_TERM_INTEGER && b.integer < 0 ? HD_ADD : HD_SUB, one);
  return apply(scope, call, apply(scope, call, a, HD_ADD, slack), HD_DIV, b);
}

static hd_term round_up(const hd_scope *scope, const hd_syntax *call, const hd_term *arguments) {
  return apply(scope, call, ceil_div(scope, call, arguments), HD_MUL, arguments[1]);
}

static int64_t count_of(const hd_scope *scope, const hd_syntax *call, hd_term term) {
  term = hd_term_settle(term);
  if (term.kind == HD_TERM_EXPR && hd_is_size(term.expr))
    hd_pin_sizes_in(scope->cx, term.expr, hd_format(scope->cx, "%s takes plain numbers", call->text));
  if ((term.kind != HD_TERM_INTEGER && term.kind != HD_TERM_TRUTH) || term.integer < 0)
    hd_raise_at(scope->cx, call->where, "%s takes compile-time integers that are not negative", call->text);
  return term.integer;
}

static hd_term gcd(const hd_scope *scope, const hd_syntax *call, const hd_term *arguments) {
  return hd_term_integer(hd_gcd(count_of(scope, call, arguments[0]), count_of(scope, call, arguments[1])));
}

static hd_term divisor(const hd_scope *scope, const hd_syntax *call, const hd_term *arguments) {
  int64_t a = count_of(scope, call, arguments[0]), most = count_of(scope, call, arguments[1]), best = 1;
  if (a <= most) return hd_term_integer(a ? a : 1);
  for (int64_t low = 2; low <= most && low <= a / low; low++) {
    hd_effort_spend(scope, call->where, 1);
    if (a % low) continue;
    if (a / low <= most) return hd_term_integer(a / low);
    best = low;
  }
  return hd_term_integer(best);
}

static hd_term floor_pow2(const hd_scope *scope, const hd_syntax *call, const hd_term *arguments) {
  int64_t a = count_of(scope, call, arguments[0]), power = 1;
  while (power <= a / 2) power *= 2;
  return hd_term_integer(power);
}

static hd_term ceil_pow2(const hd_scope *scope, const hd_syntax *call, const hd_term *arguments) {
  hd_term power = floor_pow2(scope, call, arguments);
  if (power.integer >= count_of(scope, call, arguments[0])) return power;
  return apply(scope, call, power, HD_MUL, hd_term_integer(2));
}

// ---- Lists ----

static hd_operand len(const hd_scope *scope, const hd_syntax *call) {
  return hd_operand_single(scope->cx, hd_term_integer(hd_evaluate_numbers(scope, call->items[0]).count));
}

static hd_operand range(const hd_scope *scope, const hd_syntax *call) {
  int64_t start = call->count == 2 ? hd_evaluate_integer(scope, call->items[0]) : 0;
  int64_t end = hd_evaluate_integer(scope, call->items[call->count - 1]);
  uint64_t count = end > start ? (uint64_t)end - (uint64_t)start : 0;
  if (count > HD_MAX_LIST) hd_raise_at(scope->cx, call->where, "a list has at most %d members", HD_MAX_LIST);
  hd_term *terms = HD_ARRAY(scope->cx, hd_term, count);
  for (int i = 0; i < (int)count; i++) terms[i] = hd_term_integer(start + i);
  return hd_operand_list(terms, (int)count);
}

static hd_operand fold(const hd_scope *scope, const hd_syntax *call) {
  hd_expr_kind kind = kind_of(call);
  hd_operand list = hd_evaluate_numbers(scope, call->items[0]);
  hd_term result = hd_term_integer(kind == HD_MUL);
  if (kind == HD_AND || kind == HD_OR) result = hd_term_truth(kind == HD_AND);
  if (kind == HD_MIN || kind == HD_MAX) {
    if (!list.count) hd_raise_at(scope->cx, call->where, "an empty list has no %s", call->text);
    result = list.terms[0];
  }
  for (int i = 0; i < list.count; i++) {
    if (list.terms[i].kind == HD_TERM_EXPR && list.count > 256)
      hd_raise_at(scope->cx, call->where, "this list is too long to unroll; use a reduction");
    result = apply(scope, call, result, kind, list.terms[i]);
  }
  return hd_operand_single(scope->cx, result);
}

// The place of a list's least or greatest member, and of the first if there are several.
static hd_operand place_of_extreme(const hd_scope *scope, const hd_syntax *call) {
  hd_constant list = hd_need_numbers(scope, call, hd_evaluate_constant(scope, call->items[0]));
  if (list.kind == HD_WORD || !list.count)
    hd_raise_at(scope->cx, call->where, "%s takes a list of at least one number", call->text);
  int best = 0;
  for (int i = 1; i < list.count; i++) {
    int low = kind_of(call) == HD_MIN ? i : best, high = i + best - low;
    if (list.kind == HD_REALS ? list.reals[low] < list.reals[high] : list.integers[low] < list.integers[high])
      best = i;
  }
  return hd_operand_single(scope->cx, hd_term_integer(best));
}

static hd_term pairwise(const hd_scope *scope, const hd_syntax *call, const hd_term *arguments) {
  hd_term result = apply(scope, call, arguments[0], kind_of(call), arguments[1]);
  return call->count == 2 ? result : apply(scope, call, result, kind_of(call), arguments[2]);
}

// ---- Positions ----

// The indices and the sizes of a call of ravel.
typedef struct {
  const hd_term *indices;
  hd_constant sizes;
} ravelling;

static ravelling read_ravel(const hd_scope *scope, const hd_syntax *call) {
  hd_operand indices = hd_evaluate_numbers(scope, call->items[0]);
  hd_constant sizes = hd_evaluate_integers(scope, call->items[1]);
  if (indices.count != sizes.count || sizes.count > 256)
    hd_raise_at(scope->cx, call->where, "ravel has %d indices for %d sizes", indices.count, sizes.count);
  return (ravelling){indices.terms, sizes};
}

// The position along the axes from `first` up to `end`.
static hd_term position_of(const hd_scope *scope, const hd_syntax *call, ravelling from, int first, int end) {
  const hd_term *sizes = hd_operand_of(scope->cx, &from.sizes).terms;
  hd_term position = hd_term_integer(0);
  for (int i = first; i < end; i++)
    position = apply(scope, call, apply(scope, call, position, HD_MUL, sizes[i]), HD_ADD, from.indices[i]);
  return position;
}

static hd_operand ravel(const hd_scope *scope, const hd_syntax *call) {
  ravelling from = read_ravel(scope, call);
  return hd_operand_single(scope->cx, position_of(scope, call, from, 0, from.sizes.count));
}

static void find_indices(const hd_scope *scope, const hd_syntax *call, hd_term position, hd_constant sizes,
                         int first, int end, hd_term *indices) {
  const hd_term *extents = hd_operand_of(scope->cx, &sizes).terms;
  for (int i = end - 1; i >= first; i--) {
    indices[i] = i > first ? apply(scope, call, position, HD_MOD, extents[i]) : position;
    if (i > first) position = apply(scope, call, position, HD_DIV, extents[i]);
  }
}

// A reshape takes each run of axes to a run with as many elements. Going run by run spares it divisions by
// live sizes that would not cancel.
static void reshape(const hd_scope *scope, const hd_syntax *call, ravelling from, hd_constant to,
                    hd_term *indices) {
  int from_end = from.sizes.count, to_end = to.count;
  for (int first = from_end - 1; first > 0; first--) {
    int64_t elements = hd_size_product(scope->cx, from.sizes.integers + first, from_end - first);
    int other = to_end;
    while (other > 0 && hd_size_product(scope->cx, to.integers + other, to_end - other) != elements) other--;
    if (!other) continue;
    find_indices(scope, call, position_of(scope, call, from, first, from_end), to, other, to_end, indices);
    from_end = first;
    to_end = other;
  }
  find_indices(scope, call, position_of(scope, call, from, 0, from_end), to, 0, to_end, indices);
}

static hd_operand unravel(const hd_scope *scope, const hd_syntax *call) {
  const hd_syntax *first = call->items[0];
  hd_term position = hd_evaluate_term(scope, first);
  hd_constant sizes = hd_evaluate_integers(scope, call->items[1]);
  if (sizes.count > 256) hd_raise_at(scope->cx, call->where, "unravel has too many sizes");
  hd_term *indices = HD_ARRAY(scope->cx, hd_term, sizes.count);
  bool is_reshape = first->kind == HD_SYNTAX_CALL && strcmp(first->text, "ravel") == 0 &&
                    hd_any_is_live(scope->cx, sizes.integers, sizes.count);
  ravelling from = is_reshape ? read_ravel(scope, first) : (ravelling){0};
  for (int i = 0; i < from.sizes.count; i++) // an index past its size would carry into the next run
    is_reshape &= hd_is_true(
        hd_within(scope->cx, hd_term_cast(scope, from.indices[i], HD_INDEX), from.sizes.integers[i]));
  if (is_reshape)
    reshape(scope, call, from, sizes, indices);
  else
    find_indices(scope, call, position, sizes, 0, sizes.count, indices);
  return hd_operand_list(indices, sizes.count);
}

// ---- Sizes that vary ----

static hd_term capacity(const hd_scope *scope, const hd_syntax *call, const hd_term *arguments) {
  hd_term size = arguments[0];
  bool is_live = size.kind == HD_TERM_EXPR && size.expr->type == HD_INDEX && hd_is_size(size.expr);
  return hd_term_integer(is_live ? size.expr->hi : count_of(scope, call, size));
}

static hd_operand live_argument(const hd_scope *scope, const hd_syntax *call) {
  hd_scope live = *scope; // a schedule's functions work on capacities, and so are left out
  live.has_live_sizes = true;
  live.extension = NULL;
  return hd_evaluate_numbers(scope->has_live_sizes ? scope : &live, call->items[0]);
}

static hd_operand typical(const hd_scope *scope, const hd_syntax *call) {
  hd_operand sizes = live_argument(scope, call);
  hd_term *terms = HD_COPY(scope->cx, hd_term, sizes.terms, sizes.count);
  for (hd_term *size = terms; size < terms + sizes.count; size++)
    if (size->kind == HD_TERM_EXPR && size->expr->type == HD_INDEX && hd_is_size(size->expr))
      *size = hd_term_integer(hd_typical_size(scope->cx, hd_size_from(scope->cx, size->expr)));
  sizes.terms = terms;
  return sizes;
}

static hd_operand varies(const hd_scope *scope, const hd_syntax *call) {
  hd_operand sizes = live_argument(scope, call);
  hd_term *terms = HD_ARRAY(scope->cx, hd_term, sizes.count);
  for (int i = 0; i < sizes.count; i++)
    terms[i] = hd_term_truth(sizes.terms[i].kind == HD_TERM_EXPR && sizes.terms[i].expr->has_sizes);
  sizes.terms = terms;
  return sizes;
}

// ---- Types ----

static hd_operand cast(const hd_scope *scope, const hd_syntax *call) {
  hd_operand value = hd_evaluate_numbers(scope, call->items[0]);
  hd_dtype type = hd_evaluate_type(scope, call->items[1]);
  hd_term *terms = HD_ARRAY(scope->cx, hd_term, value.count);
  for (int i = 0; i < value.count; i++)
    terms[i] = hd_term_expr(hd_term_cast(scope, value.terms[i], type), true);
  value.terms = terms;
  return value;
}

static hd_operand bit_cast(const hd_scope *scope, const hd_syntax *call) {
  hd_term value = hd_evaluate_term(scope, call->items[0]);
  hd_dtype own = hd_term_type(scope, value), type = hd_evaluate_type(scope, call->items[1]);
  if (own == HD_INDEX) own = HD_I64;
  if (hd_dtype_size(own) != hd_dtype_size(type) || own == HD_BOOL || type == HD_BOOL)
    hd_refuse(scope, call->where, "the bits of %s cannot be read as %s", hd_type_name(own),
              hd_type_name(type));
  return hd_operand_single(scope->cx,
                           hd_term_expr(hd_bitcast(scope->cx, type, hd_term_cast(scope, value, own)), true));
}

static hd_operand type_of(const hd_scope *scope, const hd_syntax *call) {
  hd_dtype type = hd_term_type(scope, hd_evaluate_term(scope, call->items[0]));
  return hd_operand_word(hd_type_name(type == HD_INDEX ? HD_I64 : type));
}

// A cast to an integer saturates, so the infinities give the limits of every type but bool.
static hd_operand limit(const hd_scope *scope, const hd_syntax *call) {
  hd_dtype type = hd_evaluate_type(scope, call->items[0]);
  double value = kind_of(call) == HD_MAX ? INFINITY : type == HD_BOOL ? 0 : -INFINITY;
  return hd_operand_single(scope->cx, hd_term_expr(hd_real(scope->cx, type, value), true));
}

// ---- The table ----

#define OPERATOR(name, arity, kind)                                                                          \
  { name, arity, arity, NULL, apply_operator, kind, .is_unreserved = false }

#define UNRESERVED(name, arity, kind)                                                                        \
  { name, arity, arity, NULL, apply_operator, kind, .is_unreserved = true }

static const function functions[] = {
    {"min", 1, 3, fold, pairwise, .kind = HD_MIN}, // of one list, or of its arguments
    {"max", 1, 3, fold, pairwise, .kind = HD_MAX},
    {"prod", 1, 1, fold, .kind = HD_MUL},
    {"total", 1, 1, fold, .kind = HD_ADD},
    {"all", 1, 1, fold, .kind = HD_AND},
    {"any", 1, 1, fold, .kind = HD_OR},
    {"argmin", 1, 1, place_of_extreme, .kind = HD_MIN, .is_unreserved = true},
    {"argmax", 1, 1, place_of_extreme, .kind = HD_MAX, .is_unreserved = true},
    {"len", 1, 1, .whole = len},
    {"range", 1, 2, .whole = range},
    {"ravel", 2, 2, .whole = ravel},
    {"unravel", 2, 2, .whole = unravel},
    {"capacity", 1, 1, .member = capacity, .is_unreserved = true},
    {"typical", 1, 1, .whole = typical, .is_unreserved = true},
    {"varies", 1, 1, .whole = varies, .is_unreserved = true},
    {"cast", 2, 2, .whole = cast},
    {"bit_cast", 2, 2, .whole = bit_cast},
    {"typeof", 1, 1, .whole = type_of},
    {"lowest", 1, 1, limit, .kind = HD_MIN},
    {"highest", 1, 1, limit, .kind = HD_MAX},
    {"ceil_div", 2, 2, .member = ceil_div},
    {"round_up", 2, 2, .member = round_up},
    {"clamp", 3, 3, .member = clamp},
    {"gcd", 2, 2, .member = gcd},
    {"divisor", 2, 2, .member = divisor},
    {"floor_pow2", 1, 1, .member = floor_pow2},
    {"ceil_pow2", 1, 1, .member = ceil_pow2},
    OPERATOR("abs", 1, HD_ABS),
    OPERATOR("floor", 1, HD_FLOOR),
    OPERATOR("ceil", 1, HD_CEIL),
    OPERATOR("round", 1, HD_ROUND),
    UNRESERVED("rounded", 1, HD_ROUNDED),
    OPERATOR("sqrt", 1, HD_SQRT),
    OPERATOR("exp", 1, HD_EXP),
    OPERATOR("log", 1, HD_LOG),
    UNRESERVED("expm1", 1, HD_EXPM1),
    UNRESERVED("log1p", 1, HD_LOG1P),
    OPERATOR("pow", 2, HD_POW),
    OPERATOR("tanh", 1, HD_TANH),
    OPERATOR("erf", 1, HD_ERF),
    OPERATOR("sin", 1, HD_SIN),
    OPERATOR("cos", 1, HD_COS),
    OPERATOR("tan", 1, HD_TAN),
    OPERATOR("asin", 1, HD_ASIN),
    OPERATOR("acos", 1, HD_ACOS),
    OPERATOR("atan", 1, HD_ATAN),
    UNRESERVED("logistic_cdf", 1, HD_LOGISTIC_CDF),
    UNRESERVED("logistic_gate", 2, HD_LOGISTIC_GATE),
    UNRESERVED("normal_gate", 1, HD_NORMAL_GATE),
    UNRESERVED("tanh_gate", 1, HD_TANH_GATE),
    OPERATOR("bit_and", 2, HD_BIT_AND),
    OPERATOR("bit_or", 2, HD_BIT_OR),
    OPERATOR("bit_xor", 2, HD_BIT_XOR),
    OPERATOR("shift_left", 2, HD_SHIFT_LEFT),
    OPERATOR("shift_right", 2, HD_SHIFT_RIGHT),
};

static const function *find_function(const char *name) {
  for (int i = 0; i < HD_COUNT(functions); i++)
    if (functions[i].name[0] == name[0] && strcmp(functions[i].name, name) == 0) return &functions[i];
  return NULL;
}

bool hd_is_function(const char *name, bool has_own_op) {
  const function *found = find_function(name);
  return found && !(has_own_op && found->is_unreserved);
}

hd_operand hd_evaluate_function(const hd_scope *scope, const hd_syntax *call) {
  hd_context *cx = scope->cx;
  const function *f = find_function(call->text);
  if (!f) {
    hd_text known = {.cx = cx};
    for (int i = 0; i < HD_COUNT(functions); i++) hd_text_item(&known, functions[i].name);
    hd_raise_at(cx, call->where, "there is no function%s called '%s'; the functions are %s",
                scope->expansion ? " or op" : "", call->text, hd_text_string(&known));
  }
  if (call->count < f->fewest || call->count > f->most)
    hd_raise_at(cx, call->where, "%s takes %s%d argument%s, not %d", f->name,
                f->fewest < f->most ? hd_format(cx, "%d to ", f->fewest) : "", f->most,
                f->most > 1 ? "s" : "", call->count);
  if (f->whole && (!f->member || call->count == 1)) return f->whole(scope, call);
  hd_operand arguments[3];
  for (int i = 0; i < call->count; i++) arguments[i] = hd_evaluate_numbers(scope, call->items[i]);
  return hd_broadcast(scope, call, f->member, arguments);
}
