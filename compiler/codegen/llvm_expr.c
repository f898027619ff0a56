// Expressions as LLVM IR.
#include "compiler/codegen/llvm_emitter.h"
#include "compiler/ir/scalar.h"

// An operator's operands, all of one width and one number of lanes.
typedef struct {
  hd_dtype type;
  int bits, lanes, count;
  LLVMValueRef *args;
} operands;

static LLVMValueRef emit(hd_llvm_emitter *e, hd_expr x) {
  return hd_llvm_emit_expr(e, x)->ref;
}

static int bits_of(hd_dtype type) {
  return type == HD_BOOL ? 1 : hd_type_bits(type);
}

// The width at which the index `x` is kept.
static int index_bits(hd_expr x, int lanes) {
  return lanes && hd_fits_32_bits(x) ? 32 : 64;
}

static LLVMValueRef compare_integers(hd_llvm_emitter *e, LLVMIntPredicate how, LLVMValueRef a,
                                     LLVMValueRef b) {
  return e->llvm->BuildICmp(e->builder, how, a, hd_llvm_splat(e, b, hd_llvm_lanes(e, a)), "");
}

static LLVMValueRef compare_floats(hd_llvm_emitter *e, LLVMRealPredicate how, LLVMValueRef a,
                                   LLVMValueRef b) {
  return e->llvm->BuildFCmp(e->builder, how, a, hd_llvm_splat(e, b, hd_llvm_lanes(e, a)), "");
}

static LLVMValueRef convert(hd_llvm_emitter *e, LLVMOpcode opcode, LLVMValueRef value, LLVMTypeRef type) {
  return e->llvm->BuildCast(e->builder, opcode, value, type, "");
}

// ---- Constants and sums ----

static LLVMValueRef emit_constant(hd_llvm_emitter *e, hd_expr x) {
  if (hd_is_half(x->type)) {
    uint16_t word;
    hd_scalar_write(x->type, &word, 0, (hd_scalar){.real = x->real});
    return hd_llvm_integer(e, 16, word);
  }
  if (hd_is_float(x->type)) return e->llvm->ConstReal(hd_llvm_type(e, x->type, 0), x->real);
  return hd_llvm_integer(e, bits_of(x->type), x->integer);
}

static LLVMValueRef add_term(hd_llvm_emitter *e, LLVMValueRef sum, LLVMValueRef term, int64_t factor,
                             int bits) {
  term = hd_llvm_resize(e, term, bits);
  if (factor != 1) term = hd_llvm_binary(e, LLVMMul, term, hd_llvm_integer(e, bits, factor));
  return sum ? hd_llvm_binary(e, LLVMAdd, sum, term) : term;
}

// Terms go in order of their loops, outermost first, so that each partial sum hoists as far as it can.
// Sums wrap, so the width that holds the result does for the terms too.
static LLVMValueRef emit_sum(hd_llvm_emitter *e, hd_expr x, int lanes) {
  LLVMValueRef scalar = NULL, vector = NULL;
  for (int depth = 0; depth <= e->depth; depth++) {
    for (int i = 0; i < x->count; i++) {
      const hd_llvm_value *term = hd_llvm_emit_expr(e, x->args[i]);
      if (term->depth != depth) continue;
      if (term->lane)
        vector = add_term(e, vector, term->ref, x->coefficients[i], index_bits(x, lanes));
      else
        scalar = add_term(e, scalar, term->ref, x->coefficients[i], 64);
    }
  }
  if (x->integer) scalar = add_term(e, scalar, hd_llvm_integer(e, 64, x->integer), 1, 64);
  return scalar ? add_term(e, vector, scalar, 1, index_bits(x, lanes)) : vector;
}

// ---- Casts ----

static LLVMValueRef saturate(hd_llvm_emitter *e, hd_dtype to, hd_dtype from, LLVMValueRef value, int lanes) {
  LLVMTypeRef real = hd_llvm_type(e, from, 0);
  int bits = bits_of(to);
  hd_integer_range range = hd_range_of(to);
  LLVMValueRef is_high = compare_floats(e, LLVMRealOGE, value, e->llvm->ConstReal(real, range.past));
  LLVMValueRef is_low = compare_floats(e, LLVMRealOLE, value, e->llvm->ConstReal(real, (double)range.least));
  LLVMValueRef is_nan = compare_floats(e, LLVMRealUNO, value, value);
  LLVMValueRef result =
      convert(e, hd_is_signed(to) ? LLVMFPToSI : LLVMFPToUI, value, hd_llvm_type(e, to, lanes));
  result = hd_llvm_select(e, is_high, hd_llvm_integer(e, bits, range.greatest), result);
  result = hd_llvm_select(e, is_low, hd_llvm_integer(e, bits, range.least), result);
  return hd_llvm_select(e, is_nan, hd_llvm_integer(e, bits, 0), result);
}

static LLVMTypeRef half_type(hd_llvm_emitter *e, int lanes) {
  LLVMTypeRef half = e->llvm->HalfTypeInContext(e->context);
  return lanes ? e->llvm->VectorType(half, (unsigned)lanes) : half;
}

static LLVMValueRef emit_cast(hd_llvm_emitter *e, hd_expr x, int lanes) {
  hd_dtype to = x->type, from = x->args[0]->type;
  HD_ASSERT(e->cx, to != HD_BF16 && from != HD_BF16);
  LLVMValueRef value = emit(e, x->args[0]);
  LLVMTypeRef type = hd_llvm_type(e, to, lanes);
  if (from == HD_F16) {
    value = convert(e, LLVMBitCast, value, half_type(e, lanes));
    value = convert(e, LLVMFPExt, value, hd_llvm_type(e, HD_F32, lanes));
    from = HD_F32;
  }
  if (to == from) return value;
  if (to == HD_F16) return convert(e, LLVMBitCast, convert(e, LLVMFPTrunc, value, half_type(e, lanes)), type);
  if (to == HD_BOOL) {
    LLVMValueRef zero = e->llvm->ConstNull(e->llvm->TypeOf(value));
    return hd_is_float(from) ? compare_floats(e, LLVMRealUNE, value, zero)
                             : compare_integers(e, LLVMIntNE, value, zero);
  }
  if (hd_is_float(from) && hd_is_float(to))
    return convert(e, to == HD_F64 ? LLVMFPExt : LLVMFPTrunc, value, type);
  if (hd_is_float(from)) return saturate(e, to, from, value, lanes);
  if (hd_is_float(to)) return convert(e, hd_is_signed(from) ? LLVMSIToFP : LLVMUIToFP, value, type);
  return e->llvm->BuildIntCast2(e->builder, value, type, hd_is_signed(from), "");
}

// ---- Operators ----

static LLVMValueRef apply(hd_llvm_emitter *e, const operands *o, LLVMOpcode on_floats,
                          LLVMOpcode on_integers) {
  LLVMValueRef result = o->args[0];
  for (int i = 1; i < o->count; i++)
    result = hd_llvm_binary(e, hd_is_float(o->type) ? on_floats : on_integers, result, o->args[i]);
  return result;
}

static LLVMValueRef apply_intrinsic(hd_llvm_emitter *e, const operands *o, const char *name) {
  LLVMTypeRef type = e->llvm->TypeOf(o->args[0]);
  return hd_llvm_call(e, hd_llvm_intrinsic(e, name, &type, 1), o->args, o->count);
}

// Calls the C library, for one lane at a time.
static LLVMValueRef apply_libm(hd_llvm_emitter *e, const operands *o, const char *stem) {
  const char *name = hd_format(e->cx, "%s%s", stem, o->type == HD_F32 ? "f" : "");
  LLVMValueRef function = e->llvm->GetNamedFunction(e->module, name);
  if (!function) {
    LLVMTypeRef real = hd_llvm_type(e, o->type, 0), parameters[] = {real, real};
    function = e->llvm->AddFunction(e->module, name,
                                    e->llvm->FunctionType(real, parameters, (unsigned)o->count, false));
    hd_llvm_mark(e, function, LLVMAttributeFunctionIndex, "nounwind");
    // Or LLVM may swap in functions that the loader does not offer, such as sincos.
    hd_llvm_mark(e, function, LLVMAttributeFunctionIndex, "nobuiltin");
  }
  if (!o->lanes) return hd_llvm_call(e, function, o->args, o->count);
  LLVMValueRef result = o->args[0];
  for (int lane = 0; lane < o->lanes; lane++) {
    LLVMValueRef place = hd_llvm_integer(e, 32, lane), args[2];
    for (int i = 0; i < o->count; i++)
      args[i] = e->llvm->BuildExtractElement(e->builder, o->args[i], place, "");
    result =
        e->llvm->BuildInsertElement(e->builder, result, hd_llvm_call(e, function, args, o->count), place, "");
  }
  return result;
}

static LLVMValueRef less(hd_llvm_emitter *e, hd_dtype type, LLVMValueRef a, LLVMValueRef b) {
  if (hd_is_float(type)) return compare_floats(e, LLVMRealOLT, a, b);
  return compare_integers(e, hd_is_signed(type) ? LLVMIntSLT : LLVMIntULT, a, b);
}

// The first choice is one instruction on x86, and keeps a NaN in `a`.
static LLVMValueRef extreme(hd_llvm_emitter *e, hd_expr x, LLVMValueRef a, LLVMValueRef b) {
  LLVMValueRef best =
      hd_llvm_select(e, x->kind == HD_MIN ? less(e, x->type, b, a) : less(e, x->type, a, b), b, a);
  if (!hd_is_float(x->type) || hd_is_number(x->args[1])) return best;
  return hd_llvm_select(e, compare_floats(e, LLVMRealUNO, b, b), b, best);
}

static LLVMValueRef negate(hd_llvm_emitter *e, const operands *o) {
  if (hd_is_float(o->type)) return e->llvm->BuildFNeg(e->builder, o->args[0], "");
  return hd_llvm_binary(e, LLVMSub, hd_llvm_integer(e, o->bits, 0), o->args[0]);
}

static LLVMValueRef absolute(hd_llvm_emitter *e, const operands *o) {
  if (hd_is_float(o->type)) return apply_intrinsic(e, o, "llvm.fabs");
  return hd_llvm_select(e, less(e, o->type, o->args[0], hd_llvm_integer(e, o->bits, 0)), negate(e, o),
                        o->args[0]);
}

static LLVMValueRef shift(hd_llvm_emitter *e, const operands *o, LLVMOpcode opcode) {
  LLVMValueRef count = hd_llvm_binary(e, LLVMAnd, o->args[1], hd_llvm_integer(e, o->bits, o->bits - 1));
  return hd_llvm_binary(e, opcode, o->args[0], count);
}

// Moves a quotient, or a remainder, from rounding toward zero to rounding down.
static LLVMValueRef round_down(hd_llvm_emitter *e, bool is_quotient, const operands *o, LLVMValueRef result,
                               LLVMValueRef divisor) {
  LLVMValueRef zero = hd_llvm_integer(e, o->bits, 0);
  LLVMValueRef rest = is_quotient ? hd_llvm_binary(e, LLVMSRem, o->args[0], divisor) : result;
  LLVMValueRef signs_differ =
      compare_integers(e, LLVMIntSLT, hd_llvm_binary(e, LLVMXor, rest, divisor), zero);
  LLVMValueRef is_above =
      hd_llvm_binary(e, LLVMAnd, compare_integers(e, LLVMIntNE, rest, zero), signs_differ);
  LLVMValueRef step = is_quotient ? hd_llvm_integer(e, o->bits, -1) : divisor;
  return hd_llvm_binary(e, LLVMAdd, result, hd_llvm_select(e, is_above, step, zero));
}

// The divisors that would trap, 0 and -1, are replaced by 1, which gives the right remainder as it is.
static LLVMValueRef divide_integers(hd_llvm_emitter *e, hd_expr x, const operands *o) {
  bool is_quotient = x->kind == HD_DIV, is_index = o->type == HD_INDEX;
  bool is_signed = is_index ? x->args[0]->lo < 0 || x->args[1]->lo < 0 : hd_is_signed(o->type);
  bool may_trap = !is_index || x->args[1]->lo <= 0;
  LLVMValueRef zero = hd_llvm_integer(e, o->bits, 0), divisor = o->args[1], is_zero = NULL,
               is_minus_one = NULL;
  if (may_trap) {
    is_zero = compare_integers(e, LLVMIntEQ, divisor, zero);
    if (is_signed) is_minus_one = compare_integers(e, LLVMIntEQ, divisor, hd_llvm_integer(e, o->bits, -1));
    LLVMValueRef traps = is_signed ? hd_llvm_binary(e, LLVMOr, is_zero, is_minus_one) : is_zero;
    divisor = hd_llvm_select(e, traps, hd_llvm_integer(e, o->bits, 1), divisor);
  }
  LLVMOpcode opcode = is_quotient ? (is_signed ? LLVMSDiv : LLVMUDiv) : (is_signed ? LLVMSRem : LLVMURem);
  LLVMValueRef result = hd_llvm_binary(e, opcode, o->args[0], divisor);
  if (is_index && is_signed) result = round_down(e, is_quotient, o, result, divisor);
  if (is_quotient && is_minus_one) result = hd_llvm_select(e, is_minus_one, negate(e, o), result);
  return is_quotient && is_zero ? hd_llvm_select(e, is_zero, zero, result) : result;
}

static operands emit_operands(hd_llvm_emitter *e, hd_expr x, int lanes) {
  hd_dtype type = x->args[x->count - 1]->type;
  operands o = {type, bits_of(type), lanes, x->count, HD_ARRAY(e->cx, LLVMValueRef, x->count)};
  if (type == HD_INDEX && (lanes || x->kind == HD_DIV || x->kind == HD_MOD) && hd_works_in_32_bits(x))
    o.bits = 32;
  for (int i = 0; i < x->count; i++) {
    LLVMValueRef arg = emit(e, x->args[i]);
    o.args[i] = hd_llvm_splat(e, x->args[i]->type == HD_INDEX ? hd_llvm_resize(e, arg, o.bits) : arg, lanes);
  }
  return o;
}

static LLVMValueRef emit_operator(hd_llvm_emitter *e, hd_expr x, int lanes) {
  operands all = emit_operands(e, x, lanes);
  const operands *o = &all;
  LLVMValueRef a = o->args[0], b = o->args[o->count > 1];
  bool is_float = hd_is_float(o->type), is_signed = hd_is_signed(o->type);
  switch (x->kind) {
  case HD_ADD: return apply(e, o, LLVMFAdd, LLVMAdd);
  case HD_SUB: return apply(e, o, LLVMFSub, LLVMSub);
  case HD_MUL: return apply(e, o, LLVMFMul, LLVMMul);
  case HD_DIV: return is_float ? hd_llvm_binary(e, LLVMFDiv, a, b) : divide_integers(e, x, o);
  case HD_MOD: return is_float ? apply_libm(e, o, "fmod") : divide_integers(e, x, o);
  case HD_MIN:
  case HD_MAX: return extreme(e, x, a, b);
  case HD_NEG: return negate(e, o);
  case HD_ABS: return absolute(e, o);
  case HD_FMA: return apply_intrinsic(e, o, "llvm.fmuladd");
  case HD_LT: return less(e, o->type, a, b);
  case HD_LE:
    return is_float ? compare_floats(e, LLVMRealOLE, a, b)
                    : compare_integers(e, is_signed ? LLVMIntSLE : LLVMIntULE, a, b);
  case HD_EQ: return is_float ? compare_floats(e, LLVMRealOEQ, a, b) : compare_integers(e, LLVMIntEQ, a, b);
  case HD_NOT: return hd_llvm_binary(e, LLVMXor, a, hd_llvm_integer(e, 1, 1));
  case HD_SELECT: return hd_llvm_select(e, a, b, o->args[2]);
  case HD_AND:
  case HD_BIT_AND: return apply(e, o, LLVMAnd, LLVMAnd);
  case HD_OR:
  case HD_BIT_OR: return apply(e, o, LLVMOr, LLVMOr);
  case HD_BIT_XOR: return hd_llvm_binary(e, LLVMXor, a, b);
  case HD_SHIFT_LEFT: return shift(e, o, LLVMShl);
  case HD_SHIFT_RIGHT: return shift(e, o, is_signed ? LLVMAShr : LLVMLShr);
  case HD_FLOOR: return apply_intrinsic(e, o, "llvm.floor");
  case HD_CEIL: return apply_intrinsic(e, o, "llvm.ceil");
  case HD_ROUND: return apply_intrinsic(e, o, "llvm.nearbyint");
  case HD_ROUNDED: return a; // LLVM fuses only what it is told to
  case HD_SQRT: return apply_intrinsic(e, o, "llvm.sqrt");
  case HD_EXP:
  case HD_LOG:
  case HD_EXPM1:
  case HD_LOG1P:
  case HD_POW:
  case HD_TANH:
  case HD_ERF:
  case HD_ERFC:
  case HD_SIN:
  case HD_COS:
  case HD_TAN:
  case HD_ASIN:
  case HD_ACOS:
  case HD_ATAN: return apply_libm(e, o, hd_operator_spelling(x->kind));
  case HD_CONST:
  case HD_VAR:
  case HD_SUM:
  case HD_CALL:
  case HD_LOAD:
  case HD_CAST:
  case HD_BITCAST:
  case HD_TUPLE:
  case HD_MEMBER:
  case HD_LOGISTIC_CDF:
  case HD_LOGISTIC_GATE:
  case HD_NORMAL_GATE:
  case HD_TANH_GATE:
  case HD_EXP2:
  case HD_RECIPROCAL:
  case HD_SCALE: break;
  }
  hd_raise(e->cx, HD_INTERNAL, "internal error: an expression of kind %d outlived lowering", x->kind);
}

// ---- Any expression ----

// Finds where a node will hold, and whether it is a vector, from its operands.
static hd_llvm_value place_node(hd_llvm_emitter *e, hd_expr x) {
  hd_llvm_value value = {.scope = e->scope};
  for (int i = 0; i < x->count; i++) {
    const hd_llvm_value *arg = hd_llvm_emit_expr(e, x->args[i]);
    if (arg->depth > value.depth) value.depth = arg->depth;
    if (arg->lane) value.lane = arg->lane;
    if (arg->scope == e->statement) value.scope = e->statement;
  }
  return value;
}

// The index is not emitted whole, since addresses are put together term by term.
static hd_llvm_value emit_load(hd_llvm_emitter *e, hd_expr x) {
  hd_llvm_value value = {hd_llvm_emit_load(e, x), e->depth, e->statement, NULL};
  if (hd_llvm_lanes(e, value.ref)) value.lane = e->lane;
  bool is_constant = x->buffer->space == HD_GLOBAL && !x->buffer->is_written;
  if (is_constant && !x->args[0]->reads && !x->args[1]->reads) value.scope = e->scope;
  return value;
}

static hd_llvm_value emit_node(hd_llvm_emitter *e, hd_expr x) {
  if (x->kind == HD_LOAD) return emit_load(e, x);
  if (x->kind == HD_VAR) {
    if (x != e->lane) hd_raise(e->cx, HD_INTERNAL, "internal error: '%s' is used outside its loop", x->name);
    return (hd_llvm_value){hd_llvm_ramp(e, 0, 1, e->lanes), 0, e->scope, x};
  }
  hd_llvm_value value = place_node(e, x);
  int lanes = value.lane ? e->lanes : 0;
  value.ref = x->kind == HD_CONST  ? emit_constant(e, x)
              : x->kind == HD_SUM  ? emit_sum(e, x, lanes)
              : x->kind == HD_CAST ? emit_cast(e, x, lanes)
              : x->kind == HD_BITCAST
                  ? convert(e, LLVMBitCast, emit(e, x->args[0]), hd_llvm_type(e, x->type, lanes))
                  : emit_operator(e, x, lanes);
  if (x->type == HD_INDEX) value.ref = hd_llvm_resize(e, value.ref, index_bits(x, lanes));
  return value;
}

const hd_llvm_value *hd_llvm_emit_expr(hd_llvm_emitter *e, hd_expr x) {
  const hd_llvm_value *known = hd_map_get(&e->values, x);
  if (known && known->scope->is_open && (!known->lane || known->lane == e->lane)) return known;
  hd_llvm_value *value = HD_NEW(e->cx, hd_llvm_value);
  *value = emit_node(e, x);
  hd_map_put(e->cx, &e->values, x, value);
  return value;
}

void hd_llvm_bind(hd_llvm_emitter *e, hd_expr var, LLVMValueRef ref, int depth) {
  hd_llvm_value *value = HD_NEW(e->cx, hd_llvm_value);
  *value = (hd_llvm_value){ref, depth, e->scope, NULL};
  hd_map_put(e->cx, &e->values, var, value);
}
