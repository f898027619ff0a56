// Expressions as C.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/codegen/c_emitter.h"
#include "compiler/ir/scalar.h"

enum { LONGEST_EXPRESSION = 90 }; // characters; a longer one gets a temporary

const char *hd_c_fill(hd_c_emitter *e, const char *pattern, const char *const *args) {
  hd_text text = {.cx = e->cx};
  for (const char *mark; (mark = strchr(pattern, '$')); pattern = mark + 2)
    hd_text_add(&text, "%.*s%s", (int)(mark - pattern), pattern, args[mark[1] - '0']);
  hd_text_add(&text, "%s", pattern);
  return hd_text_string(&text);
}

// ---- Types ----

const char *hd_c_stored_type(hd_c_emitter *e, hd_dtype type) {
  static const char *const names[] = {
      [HD_F32] = "float", [HD_F16] = "ushort", [HD_BF16] = "ushort", [HD_F64] = "double",
      [HD_I16] = "short", [HD_I32] = "int",    [HD_U8] = "uchar",    [HD_U16] = "ushort",
      [HD_U32] = "uint",  [HD_U64] = "ulong",  [HD_BOOL] = "uchar"};
  e->uses[HD_C_F64] |= type == HD_F64;
  if (type == HD_I64 || type == HD_INDEX) return e->dialect->i64;
  return type == HD_I8 ? e->dialect->i8 : names[type];
}

static bool is_narrow(hd_expr x) {
  return x->type == HD_INDEX && hd_fits_32_bits(x);
}

const char *hd_c_type_of(hd_c_emitter *e, hd_expr x) {
  return x->type == HD_BOOL ? "bool" : is_narrow(x) ? "int" : hd_c_stored_type(e, x->type);
}

// ---- Values ----

static hd_c_value compound(const char *text) {
  return (hd_c_value){.text = text};
}

static hd_c_value primary(const char *text) {
  return (hd_c_value){.text = text, .is_primary = true};
}

const char *hd_c_operand(hd_c_emitter *e, hd_c_value value) {
  return value.is_primary ? value.text : hd_format(e->cx, "(%s)", value.text);
}

// A cast binds more tightly than any operator that it is used with.
static hd_c_value convert(hd_c_emitter *e, const char *type, hd_c_value value) {
  return primary(hd_format(e->cx, "(%s)%s", type, hd_c_operand(e, value)));
}

const char *hd_c_temporary(hd_c_emitter *e) {
  return hd_format(e->cx, "t%d", e->temporaries++);
}

// ---- Constants ----

static hd_c_value real_constant(hd_c_emitter *e, hd_dtype type, double value) {
  bool is_double = type == HD_F64;
  e->uses[HD_C_F64] |= is_double;
  if (isfinite(value)) {
    const char *digits = hd_format_real(e->cx, value, !is_double);
    return (hd_c_value){.text = hd_format(e->cx, "%s%s", digits, is_double ? "" : "f"),
                        .is_primary = !signbit(value)};
  }
  uint64_t bits = 0;
  hd_scalar_write(type, &bits, 0, (hd_scalar){.real = value});
  return primary(HD_C_FILL(e, e->dialect->from_bits[is_double], hd_format(e->cx, "0x%" PRIX64, bits)));
}

// Has the type that `type` is promoted to.
static hd_c_value integer_constant(hd_c_emitter *e, hd_dtype type, int64_t value) {
  if (type == HD_BOOL) return primary(value ? "true" : "false");
  const char *suffix = type == HD_I64 || type == HD_U64 ? e->dialect->long_suffix : "";
  if (type == HD_U32 || type == HD_U64)
    return primary(hd_format(e->cx, "%" PRIu64 "u%s", (uint64_t)value, suffix));
  // The least integer's digits alone would be of a wider type.
  if (value == INT64_MIN || value == INT32_MIN)
    return compound(hd_format(e->cx, "%" PRId64 "%s - 1", value + 1, suffix));
  return (hd_c_value){.text = hd_format(e->cx, "%" PRId64 "%s", value, suffix), .is_primary = value >= 0};
}

static hd_c_value emit_constant(hd_c_emitter *e, hd_expr x) {
  if (hd_is_half(x->type)) {
    uint16_t word;
    hd_scalar_write(x->type, &word, 0, (hd_scalar){.real = x->real});
    return primary(hd_format(e->cx, "0x%04X", word));
  }
  if (hd_is_float(x->type)) return real_constant(e, x->type, x->real);
  return integer_constant(e, x->type == HD_INDEX && !is_narrow(x) ? HD_I64 : x->type, x->integer);
}

// ---- Sums ----

// Whether no order of adding the terms leaves 32 bits.
static bool sums_in_32_bits(hd_expr x) {
  double most = fabs((double)x->integer);
  for (int i = 0; i < x->count; i++)
    most +=
        fabs((double)x->coefficients[i]) * fmax(fabs((double)x->args[i]->lo), fabs((double)x->args[i]->hi));
  return most <= INT32_MAX;
}

static void add_term(hd_text *sum, int64_t factor, const char *atom) {
  hd_text_add(sum, "%s", sum->length ? (factor < 0 ? " - " : " + ") : (factor < 0 ? "-" : ""));
  if (atom) hd_text_add(sum, "%s%s", atom, llabs(factor) == 1 ? "" : " * ");
  if (!atom || llabs(factor) != 1) hd_text_add(sum, "%lld", llabs(factor));
}

// Terms go in order of their loops, outermost first, so that each partial sum hoists as far as it can.
static hd_c_value emit_sum(hd_c_emitter *e, hd_expr x, const hd_c_value *args) {
  bool is_short = sums_in_32_bits(x);
  hd_text sum = {.cx = e->cx};
  for (int depth = 0; depth <= e->depth; depth++) {
    for (int i = 0; i < x->count; i++) {
      if (args[i].depth != depth) continue;
      hd_c_value atom = !is_short && is_narrow(x->args[i]) ? convert(e, e->dialect->i64, args[i]) : args[i];
      add_term(&sum, x->coefficients[i], hd_c_operand(e, atom));
    }
  }
  if (x->integer) add_term(&sum, x->integer, NULL);
  hd_c_value value = compound(hd_text_string(&sum));
  return !is_short && is_narrow(x) ? convert(e, "int", value) : value;
}

// ---- Casts ----

// `value` is a name.
static hd_c_value saturate(hd_c_emitter *e, hd_dtype to, hd_dtype from, hd_c_value value) {
  hd_integer_range range = hd_range_of(to);
  hd_dtype whole = to == HD_INDEX ? HD_I64 : to;
  return compound(HD_C_FILL(e, "$0 >= $1 ? $2 : $0 > $3 ? ($5)$0 : $0 < 0 ? $4 : 0", hd_c_operand(e, value),
                            real_constant(e, from, range.past).text,
                            integer_constant(e, whole, range.greatest).text,
                            real_constant(e, from, (double)range.least).text,
                            integer_constant(e, whole, range.least).text, hd_c_stored_type(e, to)));
}

static hd_c_value emit_cast(hd_c_emitter *e, hd_expr x, hd_c_value value) {
  hd_dtype to = x->type, from = x->args[0]->type;
  HD_ASSERT(e->cx, from != HD_BF16);
  e->uses[HD_C_F16] |= to == HD_F16 || from == HD_F16;
  if (to == HD_F16) return primary(hd_format(e->cx, "hd_to_f16(%s)", value.text));
  if (from == HD_F16) {
    value = primary(hd_format(e->cx, "hd_from_f16(%s)", value.text));
    from = HD_F32;
  }
  e->uses[HD_C_BF16] |= to == HD_BF16;
  if (to == HD_BF16) return primary(hd_format(e->cx, "hd_to_bf16(%s)", value.text));
  if (to == from) return value;
  if (to == HD_BOOL) return compound(hd_format(e->cx, "%s != 0", hd_c_operand(e, value)));
  if (hd_is_float(from) && !hd_is_float(to)) return saturate(e, to, from, value);
  return convert(e, hd_c_type_of(e, x), value);
}

static hd_c_value emit_bitcast(hd_c_emitter *e, hd_expr x, hd_c_value value) {
  hd_dtype to = x->type, from = x->args[0]->type;
  const char *type = hd_c_type_of(e, x);
  if (to == HD_F32 || to == HD_F64)
    return primary(HD_C_FILL(e, e->dialect->from_bits[to == HD_F64], hd_c_operand(e, value)));
  if (from == HD_F32 || from == HD_F64)
    value = primary(HD_C_FILL(e, e->dialect->to_bits[from == HD_F64], value.text));
  return convert(e, type, value);
}

// ---- Operators ----

// In these templates $0, $1 and $2 are the operands, $3 is an unsigned type in which arithmetic wraps, and $4
// masks a shift's count. Each is NULL for the operators that it leaves to the next.

static const char *index_pattern(hd_expr x) {
  hd_expr a = x->args[0], b = x->args[x->count - 1];
  bool is_quotient = x->kind == HD_DIV;
  if (x->kind == HD_MUL) return "$0 * $1";
  if (x->kind != HD_DIV && x->kind != HD_MOD) return NULL;
  if (b->lo > 0 && a->lo >= 0) return is_quotient ? "($3)$0 / $1" : "($3)$0 % $1";
  if (b->lo == 0 && a->lo >= 0) return is_quotient ? "$1 ? ($3)$0 / $1 : 0" : "$1 ? ($3)$0 % $1 : 0";
  if (b->lo > 0) return is_quotient ? "$0 / $1 - ($0 % $1 < 0)" : "$0 % $1 + ($0 % $1 < 0 ? $1 : 0)";
  if (is_quotient) return "$1 == 0 ? 0 : $1 == -1 ? 0 - ($3)$0 : $0 / $1 - ($0 % $1 != 0 && ($0 ^ $1) < 0)";
  return "$1 == 0 || $1 == -1 ? 0 : $0 % $1 + ($0 % $1 != 0 && ($0 ^ $1) < 0 ? $1 : 0)";
}

static const char *integer_pattern(hd_expr x) {
  bool is_signed = hd_is_signed(x->type), may_trap = x->args[x->count - 1]->lo <= 0;
  switch (x->kind) {
  case HD_ADD: return "($3)$0 + ($3)$1";
  case HD_SUB: return "($3)$0 - ($3)$1";
  case HD_MUL: return "($3)$0 * ($3)$1";
  case HD_DIV:
    return !may_trap   ? "$0 / $1"
           : is_signed ? "$1 == 0 ? 0 : $1 == -1 ? 0 - ($3)$0 : $0 / $1"
                       : "$1 == 0 ? 0 : $0 / $1";
  case HD_MOD:
    return !may_trap ? "$0 % $1" : is_signed ? "$1 == 0 || $1 == -1 ? 0 : $0 % $1" : "$1 == 0 ? 0 : $0 % $1";
  case HD_NEG: return "0 - ($3)$0";
  case HD_ABS: return is_signed ? "$0 < 0 ? 0 - ($3)$0 : ($3)$0" : "$0";
  case HD_BIT_AND: return "$0 & $1";
  case HD_BIT_OR: return "$0 | $1";
  case HD_BIT_XOR: return "$0 ^ $1";
  case HD_SHIFT_LEFT: return "($3)$0 << ($1 & $4)";
  case HD_SHIFT_RIGHT: return "$0 >> ($1 & $4)";
  default: return NULL;
  }
}

const char *hd_c_extreme_pattern(hd_expr x) {
  // A comparison with NaN is false, which keeps one in the first operand.
  if (!hd_is_float(x->type) || hd_is_number(x->args[1]))
    return x->kind == HD_MIN ? "$1 < $0 ? $1 : $0" : "$1 > $0 ? $1 : $0";
  return x->kind == HD_MIN ? "$1 < $0 || $1 != $1 ? $1 : $0" : "$1 > $0 || $1 != $1 ? $1 : $0";
}

static const char *common_pattern(hd_expr x) {
  static const char *const patterns[HD_RECIPROCAL + 1] = {[HD_ADD] = "$0 + $1",
                                                          [HD_SUB] = "$0 - $1",
                                                          [HD_MUL] = "$0 * $1",
                                                          [HD_DIV] = "$0 / $1",
                                                          [HD_NEG] = "-$0",
                                                          [HD_ROUNDED] = HD_C_ROUNDED,
                                                          [HD_LT] = "$0 < $1",
                                                          [HD_LE] = "$0 <= $1",
                                                          [HD_EQ] = "$0 == $1",
                                                          [HD_NOT] = "!$0",
                                                          [HD_SELECT] = "$0 ? $1 : $2",
                                                          [HD_EXP2] = "hd_exp2($0)",
                                                          [HD_RECIPROCAL] = "hd_reciprocal($0)"};
  if (x->kind == HD_MIN || x->kind == HD_MAX) return hd_c_extreme_pattern(x);
  return x->kind == HD_MOD || x->kind == HD_ABS ? NULL : patterns[x->kind];
}

// The template of an operator whose result must be cast to its type, or NULL.
static const char *cast_pattern(hd_expr x) {
  if (x->kind < HD_ADD || hd_is_float(x->type) || x->type == HD_BOOL) return NULL;
  const char *pattern = x->type == HD_INDEX ? index_pattern(x) : NULL;
  return pattern ? pattern : integer_pattern(x);
}

// Whether the C for `x` mentions an operand more than once.
static bool repeats_operand(hd_expr x, int place) {
  if (x->kind == HD_CAST) return hd_is_float(x->args[0]->type) && !hd_is_float(x->type) && x->type != HD_BOOL;
  const char *pattern = cast_pattern(x) ? cast_pattern(x) : common_pattern(x);
  char mark[] = {'$', (char)('0' + place), '\0'};
  const char *first = pattern ? strstr(pattern, mark) : NULL;
  return first && strstr(first + 1, mark);
}

static hd_c_value emit_function(hd_c_emitter *e, hd_expr x, const hd_c_value *args) {
  const char *name = x->kind == HD_ABS     ? "fabs"
                     : x->kind == HD_MOD   ? "fmod"
                     : x->kind == HD_ROUND ? "rint"
                                           : hd_operator_spelling(x->kind);
  return primary(HD_C_FILL(e, x->count == 1 ? "$0$1($2)" : "$0$1($2, $3)", name,
                           x->type == HD_F32 ? e->dialect->single_suffix : "", args[0].text,
                           args[x->count - 1].text));
}

// One instruction in place of comparisons and a choice; else NULL.
static const char *extreme_function(hd_c_emitter *e, hd_expr x) {
  if ((x->kind != HD_MIN && x->kind != HD_MAX) || x->type != HD_F32 ||
      !hd_target_can(e->target, HD_HAS_NAN_MIN_MAX))
    return NULL;
  e->uses[HD_C_EXTREMES] = true;
  return x->kind == HD_MIN ? "hd_min" : "hd_max";
}

static hd_c_value emit_logic(hd_c_emitter *e, hd_expr x, const hd_c_value *args) {
  hd_text text = {.cx = e->cx};
  for (int i = 0; i < x->count; i++)
    hd_text_add(&text, "%s%s", !i ? "" : x->kind == HD_AND ? " && " : " || ", hd_c_operand(e, args[i]));
  return compound(hd_text_string(&text));
}

static hd_c_value emit_operator(hd_c_emitter *e, hd_expr x, const hd_c_value *args) {
  if (x->kind == HD_AND || x->kind == HD_OR) return emit_logic(e, x, args);
  bool is_long_index = x->type == HD_INDEX && !hd_works_in_32_bits(x);
  int bits = x->type != HD_INDEX ? hd_type_bits(x->type) : is_long_index ? 64 : 32;
  const char *parts[5] = {[3] = bits == 64 ? "ulong" : "uint", [4] = hd_format(e->cx, "%d", bits - 1)};
  for (int i = 0; i < x->count; i++)
    parts[i] = hd_c_operand(e, is_long_index && is_narrow(x->args[i]) ? convert(e, e->dialect->i64, args[i])
                                                                      : args[i]);
  e->uses[HD_C_QUICK] |= x->kind == HD_EXP2 || x->kind == HD_RECIPROCAL;
  if (x->kind == HD_FMA) return primary(hd_c_fill(e, e->dialect->fma[x->type == HD_F64], parts));

  const char *extreme = extreme_function(e, x);
  if (extreme) return primary(HD_C_FILL(e, "$0($1, $2)", extreme, args[0].text, args[1].text));

  const char *pattern = cast_pattern(x) ? cast_pattern(x) : common_pattern(x);
  if (!pattern) return emit_function(e, x, args);
  hd_c_value value = compound(hd_c_fill(e, pattern, parts));
  return cast_pattern(x) || (is_long_index && is_narrow(x)) ? convert(e, hd_c_type_of(e, x), value) : value;
}

// ---- Any expression ----

void hd_c_count_use(hd_c_emitter *e, hd_expr x) {
  if (!x->count) return;
  bool is_new = !hd_map_get(&e->seen, x);
  hd_map_put(e->cx, is_new ? &e->seen : &e->repeated, x, x);
  for (int i = 0; is_new && i < x->count; i++) hd_c_count_use(e, x->args[i]);
}

static hd_c_value emit_node(hd_c_emitter *e, hd_expr x) {
  if (x->kind == HD_LOAD) return hd_c_emit_load(e, x);
  if (x->kind == HD_VAR)
    hd_raise(e->cx, HD_INTERNAL, "internal error: '%s' is used outside its loop", x->name);
  HD_ASSERT(e->cx, x->kind != HD_CALL && x->kind != HD_SCALE);
  hd_c_value product;
  if (hd_c_emit_division(e, x, &product)) return product;
  hd_c_value *args = HD_ARRAY(e->cx, hd_c_value, x->count);
  int depth = 0;
  for (int i = 0; i < x->count; i++) {
    args[i] = repeats_operand(x, i) ? hd_c_emit_named(e, x->args[i]) : hd_c_emit_expr(e, x->args[i]);
    if (args[i].depth > depth) depth = args[i].depth;
  }
  hd_c_value value = x->kind == HD_CONST     ? emit_constant(e, x)
                     : x->kind == HD_SUM     ? emit_sum(e, x, args)
                     : x->kind == HD_CAST    ? emit_cast(e, x, args[0])
                     : x->kind == HD_BITCAST ? emit_bitcast(e, x, args[0])
                                             : emit_operator(e, x, args);
  value.depth = depth;
  value.is_name = x->kind == HD_CONST;
  return value;
}

void hd_c_bind(hd_c_emitter *e, hd_expr x, const char *name, int depth, const hd_c_scope *scope) {
  hd_c_value *value = HD_NEW(e->cx, hd_c_value);
  *value = (hd_c_value){name, true, true, depth, scope};
  hd_map_put(e->cx, &e->values, x, value);
}

static hd_c_value give_name(hd_c_emitter *e, hd_expr x, hd_c_value value) {
  if (value.is_name) return value;
  const char *name = hd_c_temporary(e);
  hd_text_line(&e->code, "const %s %s = %s;", hd_c_type_of(e, x), name, value.text);
  hd_c_bind(e, x, name, value.depth, x->reads ? e->statement : e->scope);
  return hd_c_emit_expr(e, x);
}

// Other statements are likely to want the same divisions. And a load inside `?:` or `&&` would be a branch.
static bool deserves_name(hd_expr x) {
  if (x->kind == HD_LOAD) return x->buffer->space != HD_PRIVATE;
  return x->type == HD_INDEX && (x->kind == HD_DIV || x->kind == HD_MOD);
}

hd_c_value hd_c_emit_expr(hd_c_emitter *e, hd_expr x) {
  const hd_c_value *known = hd_map_get(&e->values, x);
  if (known && known->scope->is_open) return *known;
  hd_c_value value = emit_node(e, x);
  bool is_long = strlen(value.text) > LONGEST_EXPRESSION;
  return is_long || deserves_name(x) || hd_map_get(&e->repeated, x) ? give_name(e, x, value) : value;
}

hd_c_value hd_c_emit_named(hd_c_emitter *e, hd_expr x) {
  return give_name(e, x, hd_c_emit_expr(e, x));
}
