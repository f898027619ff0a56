// Expressions: immutable, interned, and simplified as they are built.
//
// Equal expressions of one context are one pointer. Every index variable has a constant range, so every index
// expression knows its own bounds, and the constructors use them. There is no separate simplifying pass:
// substituting into an expression rebuilds it, and so simplifies it again.
#ifndef HEDDLE_IR_EXPR_H
#define HEDDLE_IR_EXPR_H

#include "compiler/base/context.h"
#include "compiler/base/map.h"

// The type of loop variables and addresses: an integer that never overflows. A back end picks its width.
#define HD_INDEX HD_DTYPE_COUNT
// The type of several values that a declared reduction keeps together. Only TUPLE, CALL and SELECT give it,
// and lowering leaves none.
#define HD_TUPLE_TYPE ((hd_dtype)(HD_DTYPE_COUNT + 1))

// Operands share one type, which is also the result's, except where noted. f16 and bf16 are for storage:
// only CONST, CALL, LOAD, CAST, BITCAST and SELECT give or take them. Integers other than HD_INDEX wrap.
//
// X(enumerator, spelling, arity)
#define HD_OPERATORS(X)                                                                                      \
  X(HD_ADD, "+", 2) /* on indices, ADD, SUB, NEG and MUL by a constant become SUM */                         \
  X(HD_SUB, "-", 2)                                                                                          \
  X(HD_MUL, "*", 2)                                                                                          \
  X(HD_DIV, "/", 2)   /* indices round down, other integers toward 0; an integer x / 0 is 0 */               \
  X(HD_MOD, "%", 2)   /* the remainder of DIV; an integer x % 0 is 0; floats as C's fmod */                  \
  X(HD_MIN, "min", 2) /* NaN if either operand is */                                                         \
  X(HD_MAX, "max", 2)                                                                                        \
  X(HD_NEG, "neg", 1)                                                                                        \
  X(HD_ABS, "abs", 1)                                                                                        \
  X(HD_FMA, "fma", 3)     /* a * b + c, rounded once where the device can */                                 \
  X(HD_SCALE, "scale", 2) /* a * b, but 0 when a is 0, whatever b: a is a table's entry */                   \
  X(HD_LT, "<", 2)        /* comparisons give bool */                                                        \
  X(HD_LE, "<=", 2)                                                                                          \
  X(HD_EQ, "==", 2)                                                                                          \
  X(HD_NOT, "!", 1)  /* bool */                                                                              \
  X(HD_AND, "&&", 2) /* bool; the node that is built may have more operands */                               \
  X(HD_OR, "||", 2)                                                                                          \
  X(HD_SELECT, "select", 3) /* a bool, then two values; both may be evaluated */                             \
  X(HD_BIT_AND, "bit_and", 2)                                                                                \
  X(HD_BIT_OR, "bit_or", 2)                                                                                  \
  X(HD_BIT_XOR, "bit_xor", 2)                                                                                \
  X(HD_SHIFT_LEFT, "shift_left", 2)   /* the count is taken modulo the width */                              \
  X(HD_SHIFT_RIGHT, "shift_right", 2) /* arithmetic for signed types */                                      \
  X(HD_FLOOR, "floor", 1)             /* from here on, floats alone */                                       \
  X(HD_CEIL, "ceil", 1)                                                                                      \
  X(HD_ROUND, "round", 1)     /* ties to even */                                                             \
  X(HD_ROUNDED, "rounded", 1) /* with no more digits than its type has, whatever is done with it next */     \
  X(HD_SQRT, "sqrt", 1)                                                                                      \
  X(HD_EXP, "exp", 1)                                                                                        \
  X(HD_LOG, "log", 1)                                                                                        \
  X(HD_EXPM1, "expm1", 1)                                                                                    \
  X(HD_LOG1P, "log1p", 1)                                                                                    \
  X(HD_POW, "pow", 2)                                                                                        \
  X(HD_TANH, "tanh", 1)                                                                                      \
  X(HD_ERF, "erf", 1)                                                                                        \
  X(HD_ERFC, "erfc", 1)                                                                                      \
  X(HD_SIN, "sin", 1)                                                                                        \
  X(HD_COS, "cos", 1)                                                                                        \
  X(HD_TAN, "tan", 1)                                                                                        \
  X(HD_ASIN, "asin", 1)                                                                                      \
  X(HD_ACOS, "acos", 1)                                                                                      \
  X(HD_ATAN, "atan", 1)                                                                                      \
  X(HD_LOGISTIC_CDF, "logistic_cdf", 1)   /* 1 / (1 + exp(-a)); see codegen/gates.h for these four */        \
  X(HD_LOGISTIC_GATE, "logistic_gate", 2) /* a / (1 + exp(-b * a)) */                                        \
  X(HD_NORMAL_GATE, "normal_gate", 1)     /* a * (1 + erf(a / sqrt(2))) / 2 */                               \
  X(HD_TANH_GATE, "tanh_gate", 1)         /* a * (1 + tanh(SCALE * (a + CUBIC * a^3))) / 2 */                \
  X(HD_EXP2, "exp2", 1)                   /* CUDA's quick ones, on f32; see codegen/approximate.h */         \
  X(HD_RECIPROCAL, "reciprocal", 1)

#define HD_TANH_GATE_SCALE 0.7978845608028654 // sqrt(2 / pi)
#define HD_TANH_GATE_CUBIC 0.044715

typedef enum {
  HD_CONST,   // `integer`, or `real` for a float type
  HD_VAR,     // an index in [lo, hi] with a `name`; each one made is distinct
  HD_SUM,     // an index: `integer` + the sum of coefficients[i] * args[i]
  HD_CALL,    // the element of `func` at args. Outside its extents the value is unspecified, and no fault.
  HD_LOAD,    // buffer[args[0]] where args[1] holds; elsewhere 0, and memory is not touched
  HD_CAST,    // floats to integers round toward 0 and saturate, with NaN as 0; to bool is != 0
  HD_BITCAST, // between types of one size
  HD_TUPLE,   // all of args
  HD_MEMBER,  // value number `integer` of the tuple args[0]
#define X(enumerator, spelling, arity) enumerator,
  HD_OPERATORS(X)
#undef X
} hd_expr_kind;

typedef const struct hd_expr_node *hd_expr;
typedef HD_VECTOR(hd_expr) hd_exprs;

struct hd_expr_node {
  hd_expr_kind kind;
  hd_dtype type;
  int count;                   // of args
  uint32_t id;                 // rises in order of creation, and is unique in the context
  bool reads;                  // whether a CALL or LOAD is in it
  bool has_sizes, has_indices; // whether it has a variable that is a size (see sizes.h), and one that is not
  hd_expr live; // of a variable that runs along an axis whose size varies: that size. Else NULL.
  const hd_expr *args;
  const int64_t *coefficients;
  int64_t lo, hi; // inclusive bounds of an index or bool; an unbounded index has -+HD_UNBOUNDED
  uint64_t vars;  // one bit, not unique, for each variable in it
  uint64_t hash;
  union {
    int64_t integer; // a u64 keeps its bits here
    double real;
    const char *name;
    struct hd_func *func;
    struct hd_array *buffer;
  };
};

#define HD_UNBOUNDED (INT64_C(1) << 61)

// ---- Types ----

bool hd_is_float(hd_dtype type);
bool hd_is_half(hd_dtype type);   // f16 or bf16
bool hd_is_signed(hd_dtype type); // a signed integer or HD_INDEX
const char *hd_type_name(hd_dtype type);

// NULL for kinds that are no operator.
const char *hd_operator_spelling(hd_expr_kind kind);
int hd_operator_arity(hd_expr_kind kind);

// ---- Constructors. Operands of the wrong type raise HD_INTERNAL. ----

hd_expr hd_index(hd_context *cx, int64_t value);
hd_expr hd_bool(hd_context *cx, bool value);
// `value` converted to `type`, as a cast would.
hd_expr hd_integer(hd_context *cx, hd_dtype type, int64_t value);
hd_expr hd_real(hd_context *cx, hd_dtype type, double value);

// A new variable in [0, extent), where the extent may be a live size. One that has a single value is replaced
// by it wherever it is used.
hd_expr hd_var(hd_context *cx, const char *name, int64_t extent);
hd_expr hd_var_between(hd_context *cx, const char *name, int64_t lo, int64_t hi);

hd_expr hd_unary(hd_context *cx, hd_expr_kind kind, hd_expr a);
hd_expr hd_binary(hd_context *cx, hd_expr_kind kind, hd_expr a, hd_expr b);
hd_expr hd_fma(hd_context *cx, hd_expr a, hd_expr b, hd_expr c);
hd_expr hd_select(hd_context *cx, hd_expr condition, hd_expr yes, hd_expr no);
hd_expr hd_cast(hd_context *cx, hd_dtype type, hd_expr a);
hd_expr hd_bitcast(hd_context *cx, hd_dtype type, hd_expr a);
// Takes an index for each axis. An element of a table, or of one-element data, at constant indices is a
// constant.
hd_expr hd_call(hd_context *cx, struct hd_func *func, const hd_expr *indices);
hd_expr hd_load(hd_context *cx, struct hd_array *buffer, hd_expr index, hd_expr predicate);

hd_expr hd_tuple(hd_context *cx, const hd_expr *members, int count);
// `type` is the one that the member has.
hd_expr hd_tuple_member(hd_context *cx, hd_dtype type, hd_expr tuple, int member);

// constant + the sum of coefficients[i] * terms[i], for any indices as terms.
hd_expr hd_sum(hd_context *cx, const hd_expr *terms, const int64_t *coefficients, int count,
               int64_t constant);

// Shorthands.
hd_expr hd_add(hd_context *cx, hd_expr a, hd_expr b);
hd_expr hd_sub(hd_context *cx, hd_expr a, hd_expr b);
hd_expr hd_and(hd_context *cx, hd_expr a, hd_expr b);
hd_expr hd_plus(hd_context *cx, hd_expr index, int64_t constant);
hd_expr hd_times(hd_context *cx, hd_expr index, int64_t factor);
hd_expr hd_quotient(hd_context *cx, hd_expr index, int64_t divisor);  // divisor > 0
hd_expr hd_remainder(hd_context *cx, hd_expr index, int64_t divisor); // divisor > 0
hd_expr hd_below(hd_context *cx, hd_expr index, int64_t limit);       // index < limit
hd_expr hd_within(hd_context *cx, hd_expr index, int64_t extent);     // 0 <= index < extent

// The limits and extents of hd_below, hd_within and these two may be live sizes.
//
// The position of `indices` in a dense array of `extents`, last fastest, and its inverse. The first index
// that hd_unravel gives is not wrapped, so a position past the end stays past it. But where a later extent is
// live, it stops at the end of its capacity.
hd_expr hd_ravel(hd_context *cx, const hd_expr *indices, const int64_t *extents, int count);
void hd_unravel(hd_context *cx, hd_expr position, const int64_t *extents, int count, hd_expr *out_indices);

// ---- Looking at expressions ----

bool hd_is_true(hd_expr e);
bool hd_is_false(hd_expr e);
bool hd_is_zero(hd_expr e);   // a constant whose bits are all zero
bool hd_is_number(hd_expr e); // a constant that is no NaN
bool hd_depends(hd_context *cx, hd_expr e, hd_expr var);

// Any index seen as constant + the sum of coefficients[i] * atoms[i]. Points into `*e`, which must outlive
// it.
typedef struct {
  int count;
  const hd_expr *atoms;
  const int64_t *coefficients;
  int64_t constant;
} hd_linear;
hd_linear hd_linear_of(const hd_expr *e);

// Whether index == rest + stride * var with `rest` free of `var`.
bool hd_split_stride(hd_context *cx, hd_expr index, hd_expr var, int64_t *out_stride, hd_expr *out_rest);
// Whether the index is known to be a multiple of `factor`.
bool hd_is_multiple(hd_expr index, int64_t factor);

// Calls `visit` once for each distinct node, operands first.
void hd_visit(hd_context *cx, hd_expr e, void (*visit)(hd_context *, hd_expr, void *), void *state);
// Adds the distinct nodes of one kind that `list` lacks.
void hd_collect(hd_context *cx, hd_expr e, hd_expr_kind kind, hd_exprs *list);

// ---- Rewriting ----

// `e` with other operands, simplified; `e` itself if they are the same.
hd_expr hd_rebuild(hd_context *cx, hd_expr e, const hd_expr *args);

// Rewrites bottom up. `rule` sees each distinct node once, with its operands rewritten, and returns it or its
// replacement. One rewriter can serve many expressions, and remembers what it did.
typedef struct hd_rewriter {
  hd_expr (*rule)(hd_context *cx, hd_expr e, void *state); // may be NULL
  void *state;
  hd_map done;
  uint64_t only_vars; // if not zero, nodes with none of these variables are left alone
} hd_rewriter;
hd_expr hd_rewrite(hd_context *cx, hd_rewriter *rewriter, hd_expr e);

// A rewriter that replaces vars[i] by values[i], all at once.
hd_rewriter hd_substitution(hd_context *cx, const hd_expr *vars, const hd_expr *values, int count);
hd_expr hd_substitute(hd_context *cx, hd_expr e, const hd_expr *vars, const hd_expr *values, int count);

#endif
