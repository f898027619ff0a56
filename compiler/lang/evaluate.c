#include "compiler/lang/evaluate.h"

#include "compiler/base/text.h"
#include "compiler/ir/sizes.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MAX_DEPTH = 600, MAX_HEIGHT = 1000, MAX_STEPS = 1 << 21 };

// ---- Errors and limits ----

void hd_refuse(const hd_scope *scope, hd_location where, const char *format, ...) {
  char message[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  if (scope->refuse) scope->refuse(scope->expansion, where, message);
  hd_raise_at(scope->cx, where, "%s", message);
}

void hd_effort_spend(const hd_scope *scope, hd_location where, int64_t steps) {
  scope->effort->steps += steps;
  if (scope->effort->steps > MAX_STEPS)
    hd_raise_at(scope->cx, where, "this takes too many steps to evaluate");
}

// Later passes recurse over expressions, and elementwise ops can stack them far higher than any is written.
// Returns the height of `e`, which may be up to `room`.
static int check_height(const hd_scope *scope, hd_location where, hd_expr e, int room) {
  if (!e->count) return 0;
  int *height = hd_map_get(&scope->effort->heights, e);
  if ((height ? *height : 1) > room)
    hd_raise_at(scope->cx, where, "this expands to more than %d levels; split it into stages", MAX_HEIGHT);
  if (height) return *height;
  height = HD_NEW(scope->cx, int);
  for (int i = 0; i < e->count; i++) {
    int through = 1 + check_height(scope, where, e->args[i], room - 1);
    if (through > *height) *height = through;
  }
  hd_map_put(scope->cx, &scope->effort->heights, e, height);
  return *height;
}

// ---- Operands ----

hd_operand hd_operand_single(hd_context *cx, hd_term term) {
  return (hd_operand){.count = 1, .terms = HD_COPY(cx, hd_term, &term, 1)};
}

hd_operand hd_operand_list(const hd_term *terms, int count) {
  return (hd_operand){.is_list = true, .count = count, .terms = terms};
}

hd_operand hd_operand_word(const char *word) {
  return (hd_operand){.word = word};
}

hd_operand hd_operand_of(hd_context *cx, const hd_constant *constant) {
  if (constant->kind == HD_WORD) return hd_operand_word(constant->word);
  hd_term *terms = HD_ARRAY(cx, hd_term, constant->count);
  for (int i = 0; i < constant->count; i++)
    terms[i] = constant->kind == HD_REALS ? hd_term_real(constant->reals[i])
               : hd_is_live(cx, constant->integers[i])
                   ? hd_term_expr(hd_size_expr(cx, constant->integers[i]), false)
                   : hd_term_integer(constant->integers[i]);
  return (hd_operand){.is_list = constant->is_list, .count = constant->count, .terms = terms};
}

static hd_operand need_numbers(const hd_scope *scope, const hd_syntax *syntax, hd_operand value) {
  if (value.word)
    hd_raise_at(scope->cx, syntax->where, "expected a number, found the word \"%s\"", value.word);
  return value;
}

static bool is_single_number(hd_operand value) {
  return !value.is_list && value.terms[0].kind != HD_TERM_EXPR;
}

static bool holds(hd_term number) {
  return number.kind == HD_TERM_REAL ? number.real != 0 : number.integer != 0;
}

hd_operand hd_broadcast(const hd_scope *scope, const hd_syntax *syntax, hd_member_function *function,
                        const hd_operand *arguments) {
  hd_operand result = {.count = 1};
  for (int i = 0; i < syntax->count; i++) {
    if (!arguments[i].is_list) continue;
    if (result.is_list && result.count != arguments[i].count)
      hd_refuse(scope, syntax->where, "these lists differ in length: %d and %d", result.count,
                arguments[i].count);
    result = arguments[i];
  }
  hd_term *terms = HD_ARRAY(scope->cx, hd_term, result.count), members[3] = {0};
  for (int at = 0; at < result.count; at++) {
    for (int i = 0; i < syntax->count; i++) members[i] = arguments[i].terms[arguments[i].is_list ? at : 0];
    terms[at] = function(scope, syntax, members);
  }
  result.terms = terms;
  return result;
}

// ---- Names ----

const hd_operand *hd_locals_find(const hd_local *locals, const char *name) {
  for (; locals; locals = locals->outer)
    if (strcmp(locals->name, name) == 0) return &locals->value;
  return NULL;
}

const hd_local *hd_locals_add(hd_context *cx, const hd_local *locals, const char *name, hd_operand value) {
  return HD_COPY(cx, hd_local, (&(hd_local){name, value, locals}), 1);
}

// HD_DTYPE_COUNT if there is none.
static hd_dtype type_called(const char *name) {
  hd_dtype type = 0;
  while (type < HD_DTYPE_COUNT && strcmp(hd_dtype_name(type), name) != 0) type++;
  return type;
}

static _Noreturn void refuse_name(const hd_scope *scope, hd_location where, const char *name) {
  hd_text known = {.cx = scope->cx};
  for (const hd_local *local = scope->locals; local; local = local->outer) hd_text_item(&known, local->name);
  if (scope->bindings) {
    HD_EACH (binding, *scope->bindings)
      if (hd_bindings_find(scope->bindings, binding->name) == &binding->value)
        hd_text_item(&known, binding->name);
  }
  hd_raise_at(scope->cx, where, "'%s' is not defined%s%s", name, known.length ? "; the names here are " : "",
              hd_text_string(&known));
}

static hd_constant capacities_of(hd_context *cx, hd_constant value) {
  if (value.kind != HD_INTEGERS || !hd_any_is_live(cx, value.integers, value.count)) return value;
  int64_t *capacities = HD_ARRAY(cx, int64_t, value.count);
  for (int i = 0; i < value.count; i++) capacities[i] = hd_capacity(cx, value.integers[i]);
  value.integers = capacities;
  return value;
}

static hd_operand evaluate_name(const hd_scope *scope, hd_location where, const char *name) {
  hd_context *cx = scope->cx;
  const hd_operand *local = hd_locals_find(scope->locals, name);
  if (local) return *local;
  const hd_constant *bound = hd_bindings_find(scope->bindings, name);
  if (bound) {
    hd_constant value = scope->has_live_sizes ? *bound : capacities_of(cx, *bound);
    return hd_operand_of(cx, &value);
  }
  if (!strcmp(name, "true") || !strcmp(name, "false"))
    return hd_operand_single(cx, hd_term_truth(*name == 't'));
  if (!strcmp(name, "inf")) return hd_operand_single(cx, hd_term_real(INFINITY));
  if (!strcmp(name, "nan")) return hd_operand_single(cx, hd_term_real(NAN));
  if (type_called(name) == HD_DTYPE_COUNT) refuse_name(scope, where, name);
  return hd_operand_word(name);
}

// ---- Operators ----

typedef struct {
  const char *spelling;
  hd_expr_kind kind;
  bool swaps, negates;
} binary_operator;

static const binary_operator *operator_of(const hd_syntax *syntax) {
  static const binary_operator operators[] = {
      {"+", .kind = HD_ADD},       {"-", .kind = HD_SUB},          {"*", .kind = HD_MUL},
      {"/", .kind = HD_DIV},       {"%", .kind = HD_MOD},          {"<", .kind = HD_LT},
      {">", HD_LT, .swaps = true}, {"<=", .kind = HD_LE},          {">=", HD_LE, .swaps = true},
      {"==", .kind = HD_EQ},       {"!=", HD_EQ, .negates = true}, {"and", .kind = HD_AND},
      {"or", .kind = HD_OR},
  };
  int i = 0;
  while (i + 1 < HD_COUNT(operators) && strcmp(operators[i].spelling, syntax->text) != 0) i++;
  return &operators[i];
}

static hd_term apply_unary(const hd_scope *scope, const hd_syntax *syntax, const hd_term *arguments) {
  return hd_term_unary(scope, syntax->where, syntax->text[0] == '-' ? HD_NEG : HD_NOT, arguments[0]);
}

static hd_term apply_binary(const hd_scope *scope, const hd_syntax *syntax, const hd_term *arguments) {
  const binary_operator *op = operator_of(syntax);
  hd_term result =
      hd_term_binary(scope, syntax->where, op->kind, arguments[op->swaps], arguments[!op->swaps]);
  return op->negates ? hd_term_unary(scope, syntax->where, HD_NOT, result) : result;
}

static hd_term apply_conditional(const hd_scope *scope, const hd_syntax *syntax, const hd_term *arguments) {
  return hd_term_select(scope, syntax->where, arguments[0], arguments[1], arguments[2]);
}

static hd_operand evaluate_unary(const hd_scope *scope, const hd_syntax *syntax) {
  hd_operand argument = hd_evaluate_numbers(scope, syntax->items[0]);
  return hd_broadcast(scope, syntax, apply_unary, &argument);
}

static hd_operand evaluate_binary(const hd_scope *scope, const hd_syntax *syntax) {
  const binary_operator *op = operator_of(syntax);
  hd_operand sides[2];
  sides[0] = hd_evaluate(scope, syntax->items[0]);
  if (op->kind != HD_EQ) need_numbers(scope, syntax->items[0], sides[0]);
  if ((op->kind == HD_AND || op->kind == HD_OR) && is_single_number(sides[0]) &&
      holds(sides[0].terms[0]) == (op->kind == HD_OR))
    return hd_operand_single(scope->cx, hd_term_truth(op->kind == HD_OR));
  sides[1] = hd_evaluate(scope, syntax->items[1]);
  if (sides[0].word && sides[1].word)
    return hd_operand_single(scope->cx, hd_term_truth(!strcmp(sides[0].word, sides[1].word) != op->negates));
  for (int i = 0; i < 2; i++) need_numbers(scope, syntax->items[i], sides[i]);
  return hd_broadcast(scope, syntax, apply_binary, sides);
}

// A condition on indices that happens to be constant still has both arms looked at, so that a stage's type
// does not depend on its extents.
static hd_operand evaluate_conditional(const hd_scope *scope, const hd_syntax *syntax) {
  hd_operand parts[3];
  parts[0] = hd_evaluate_numbers(scope, syntax->items[0]);
  if (is_single_number(parts[0])) return hd_evaluate(scope, syntax->items[holds(parts[0].terms[0]) ? 1 : 2]);
  for (int i = 1; i < 3; i++) parts[i] = hd_evaluate_numbers(scope, syntax->items[i]);
  return hd_broadcast(scope, syntax, apply_conditional, parts);
}

// ---- Lists ----

hd_operand hd_evaluate_spliced(const hd_scope *scope, const hd_syntax *const *items, int count) {
  HD_VECTOR(hd_term) terms = {0};
  for (int i = 0; i < count; i++) {
    hd_operand item = hd_evaluate_numbers(scope, items[i]);
    if (item.count > HD_MAX_LIST - terms.count)
      hd_raise_at(scope->cx, items[i]->where, "a list has at most %d members", HD_MAX_LIST);
    for (int at = 0; at < item.count; at++) HD_PUSH(scope->cx, terms, item.terms[at]);
  }
  return hd_operand_list(terms.items, terms.count);
}

static int slice_end(const hd_scope *scope, const hd_syntax *end, int otherwise, int count) {
  int64_t at = end ? hd_evaluate_integer(scope, end) : otherwise;
  if (at < 0) at += count;
  return at < 0 ? 0 : at > count ? count : (int)at;
}

static hd_operand evaluate_members(const hd_scope *scope, const hd_syntax *syntax) {
  hd_context *cx = scope->cx;
  hd_operand list = hd_evaluate_numbers(scope, syntax->items[0]);
  if (syntax->count != 2)
    hd_raise_at(cx, syntax->where, "a list takes one subscript, not %d", syntax->count - 1);
  if (!list.is_list) return list; // a single number serves for every member
  const hd_syntax *subscript = syntax->items[1];
  if (subscript->kind == HD_SYNTAX_SLICE) {
    int start = slice_end(scope, subscript->items[0], 0, list.count);
    int end = slice_end(scope, subscript->items[1], list.count, list.count);
    return end > start ? hd_operand_list(list.terms + start, end - start) : hd_operand_list(NULL, 0);
  }
  hd_constant places = hd_need_numbers(scope, subscript, hd_evaluate_integers(scope, subscript));
  hd_term *terms = HD_ARRAY(cx, hd_term, places.count);
  for (int i = 0; i < places.count; i++) {
    int64_t at = places.integers[i];
    if (at < -list.count || at >= list.count)
      hd_refuse(scope, subscript->where, "a list of %d has no member %" PRId64, list.count, at);
    terms[i] = list.terms[at < 0 ? at + list.count : at];
  }
  return (hd_operand){.is_list = places.is_list, .count = places.count, .terms = terms};
}

// ---- Expressions ----

static hd_operand evaluate_form(const hd_scope *scope, const hd_syntax *syntax) {
  hd_context *cx = scope->cx;
  switch (syntax->kind) {
  case HD_SYNTAX_INTEGER: return hd_operand_single(cx, hd_term_integer(syntax->integer));
  case HD_SYNTAX_REAL: return hd_operand_single(cx, hd_term_real(syntax->real));
  case HD_SYNTAX_STRING: return hd_operand_word(syntax->text);
  case HD_SYNTAX_NAME: return evaluate_name(scope, syntax->where, syntax->text);
  case HD_SYNTAX_PATH: return evaluate_name(scope, syntax->where, hd_syntax_print(cx, syntax));
  case HD_SYNTAX_UNARY: return evaluate_unary(scope, syntax);
  case HD_SYNTAX_BINARY: return evaluate_binary(scope, syntax);
  case HD_SYNTAX_CONDITIONAL: return evaluate_conditional(scope, syntax);
  case HD_SYNTAX_CALL: return hd_evaluate_function(scope, syntax);
  case HD_SYNTAX_INDEX: return evaluate_members(scope, syntax);
  case HD_SYNTAX_LIST:
  case HD_SYNTAX_TUPLE: return hd_evaluate_spliced(scope, syntax->items, syntax->count);
  case HD_SYNTAX_KEYWORD: hd_raise_at(cx, syntax->where, "no argument goes by name here");
  case HD_SYNTAX_SLICE: hd_raise_at(cx, syntax->where, "only lists can be sliced");
  case HD_SYNTAX_REDUCTION:
  case HD_SYNTAX_OUTSIDE: break;
  }
  hd_raise_at(cx, syntax->where, "'%s' can be used only in a stage of an op",
              syntax->kind == HD_SYNTAX_OUTSIDE ? "outside" : syntax->text);
}

hd_operand hd_evaluate(const hd_scope *scope, const hd_syntax *syntax) {
  if (++scope->effort->depth > MAX_DEPTH)
    hd_raise_at(scope->cx, syntax->where, "this nests too deeply; does an op or a function call itself?");
  hd_operand value;
  if (!scope->extension || !scope->extension(scope, syntax, &value)) value = evaluate_form(scope, syntax);
  scope->effort->depth--;
  hd_effort_spend(scope, syntax->where, 1 + value.count);
  for (int i = 0; i < value.count; i++)
    if (value.terms[i].kind == HD_TERM_EXPR)
      check_height(scope, syntax->where, value.terms[i].expr, MAX_HEIGHT);
  return value;
}

hd_operand hd_evaluate_numbers(const hd_scope *scope, const hd_syntax *syntax) {
  return need_numbers(scope, syntax, hd_evaluate(scope, syntax));
}

hd_term hd_evaluate_term(const hd_scope *scope, const hd_syntax *syntax) {
  hd_operand value = hd_evaluate_numbers(scope, syntax);
  if (value.is_list)
    hd_raise_at(scope->cx, syntax->where, "expected a single value, found a list of %d", value.count);
  return value.terms[0];
}

static const char *needs_number(hd_context *cx, const hd_syntax *syntax) {
  return hd_format(cx, "'%s' must be a plain number", hd_syntax_print(cx, syntax));
}

hd_constant hd_need_numbers(const hd_scope *scope, const hd_syntax *syntax, hd_constant value) {
  if (value.kind == HD_INTEGERS && hd_any_is_live(scope->cx, value.integers, value.count))
    hd_need_fixed_sizes(scope->cx, value.integers, value.count, needs_number(scope->cx, syntax));
  return value;
}

// A size that varies becomes its handle. No handle stands for a real.
static hd_term with_handle(hd_context *cx, const hd_syntax *syntax, hd_term term) {
  if (term.kind != HD_TERM_EXPR || !hd_is_size(term.expr)) return term;
  if (term.expr->type != HD_INDEX && term.expr->type != HD_BOOL)
    hd_pin_sizes_in(cx, term.expr, needs_number(cx, syntax));
  return hd_term_integer(hd_size_from(cx, hd_cast(cx, HD_INDEX, term.expr)));
}

hd_constant hd_evaluate_constant(const hd_scope *scope, const hd_syntax *syntax) {
  hd_context *cx = scope->cx;
  hd_operand value = hd_evaluate(scope, syntax);
  if (value.word) return hd_constant_word(cx, value.word);
  int64_t *integers = HD_ARRAY(cx, int64_t, value.count);
  double *reals = HD_ARRAY(cx, double, value.count);
  bool is_real = false;
  for (int i = 0; i < value.count; i++) {
    hd_term term = with_handle(cx, syntax, hd_term_settle(value.terms[i]));
    if (term.kind == HD_TERM_EXPR)
      hd_raise_at(cx, syntax->where,
                  "'%s' must be known at compile time, but depends on an index or a tensor",
                  hd_syntax_print(cx, syntax));
    is_real |= term.kind == HD_TERM_REAL;
    integers[i] = term.integer;
    reals[i] = term.kind == HD_TERM_REAL ? term.real : (double)term.integer;
  }
  if (is_real)
    hd_need_numbers(scope, syntax, (hd_constant){HD_INTEGERS, .count = value.count, .integers = integers});
  return is_real ? (hd_constant){HD_REALS, value.is_list, value.count, .reals = reals}
                 : (hd_constant){HD_INTEGERS, value.is_list, value.count, .integers = integers};
}

static _Noreturn void refuse_constant(const hd_scope *scope, const hd_syntax *syntax, const char *expected,
                                      hd_constant found) {
  hd_refuse(scope, syntax->where, "expected %s, found %s", expected, hd_constant_print(scope->cx, found));
}

hd_constant hd_evaluate_integers(const hd_scope *scope, const hd_syntax *syntax) {
  hd_constant value = hd_evaluate_constant(scope, syntax);
  if (value.kind != HD_INTEGERS)
    refuse_constant(scope, syntax, value.is_list ? "integers" : "an integer", value);
  return value;
}

int64_t hd_evaluate_integer(const hd_scope *scope, const hd_syntax *syntax) {
  hd_constant value = hd_evaluate_integers(scope, syntax);
  if (value.is_list) refuse_constant(scope, syntax, "a single integer", value);
  return hd_need_numbers(scope, syntax, value).integers[0];
}

hd_expr hd_evaluate_test(const hd_scope *scope, const hd_syntax *syntax) {
  hd_context *cx = scope->cx;
  hd_constant value = hd_evaluate_constant(scope, syntax);
  if (value.kind != HD_INTEGERS) refuse_constant(scope, syntax, "a condition", value);
  hd_expr all = hd_bool(cx, true);
  for (int i = 0; i < value.count; i++)
    if (value.integers[i] != 1)
      all = hd_and(cx, all, hd_cast(cx, HD_BOOL, hd_size_expr(cx, value.integers[i])));
  return all;
}

bool hd_evaluate_condition(const hd_scope *scope, const hd_syntax *syntax) {
  return hd_is_true(hd_evaluate_test(scope, syntax));
}

hd_dtype hd_evaluate_type(const hd_scope *scope, const hd_syntax *syntax) {
  hd_constant value = hd_evaluate_constant(scope, syntax);
  if (value.kind != HD_WORD || type_called(value.word) == HD_DTYPE_COUNT)
    refuse_constant(scope, syntax, "a type such as f32", value);
  return type_called(value.word);
}

hd_constant hd_syntax_evaluate(hd_context *cx, const hd_syntax *syntax, const hd_bindings *bindings) {
  hd_effort effort = {0};
  hd_scope scope = {cx, bindings, .effort = &effort, .real_type = HD_F64, .has_live_sizes = true};
  return hd_evaluate_constant(&scope, syntax);
}

int64_t hd_syntax_integer(hd_context *cx, const hd_syntax *syntax, const hd_bindings *bindings) {
  hd_effort effort = {0};
  return hd_evaluate_integer(&(hd_scope){cx, bindings, .effort = &effort, .real_type = HD_F64}, syntax);
}
