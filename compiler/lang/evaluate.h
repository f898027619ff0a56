// The one evaluator of expressions. On constants it computes, and on indices and elements of tensors it
// builds IR. term.c has the operators on single values, functions.c the named functions, and evaluate.c the
// syntax.
#ifndef HEDDLE_LANG_EVALUATE_H
#define HEDDLE_LANG_EVALUATE_H

#include "compiler/ir/expr.h"
#include "compiler/lang/syntax.h"

// A single value: a number with no type yet, or an expression.
typedef struct {
  enum { HD_TERM_INTEGER, HD_TERM_TRUTH, HD_TERM_REAL, HD_TERM_EXPR } kind;
  bool is_firm;       // it has a tensor's or a cast's type. Others take the type of what they meet.
  bool is_table;      // it is an entry of a table, or a product of entries
  hd_expr is_present; // as a func's
  union {
    int64_t integer; // also a TRUTH's 0 or 1
    double real;
    hd_expr expr; // may be f16 or bf16, until arithmetic widens it
  };
} hd_term;

// What an expression evaluates to: a term, a list of terms, or a word.
typedef struct {
  bool is_list;
  int count;
  const hd_term *terms;
  const char *word;
} hd_operand;

// An index, or a parameter of an elementwise op.
typedef struct hd_local {
  const char *name;
  hd_operand value;
  const struct hd_local *outer;
} hd_local;

// Bounds the stack and the time that ops which call ops can take.
typedef struct {
  int depth, calls; // expressions, and calls of ops, that are under way
  int64_t steps;
  hd_map heights; // of the expressions built
} hd_effort;

struct hd_expansion;

typedef struct hd_scope {
  hd_context *cx;
  const hd_bindings *bindings;
  const hd_local *locals;
  hd_effort *effort;
  hd_dtype real_type;  // for real arithmetic that meets no tensor: f32 or f64
  bool is_empty;       // no point will be evaluated, so no division or read can go wrong
  bool has_live_sizes; // else a name for a size that varies gives its capacity, as in schedules
  // Sees each expression first, and returns whether it took it. This is how ops add tensors. May be NULL.
  bool (*extension)(const struct hd_scope *scope, const hd_syntax *syntax, hd_operand *out_value);
  // Raises an error that a layer's shapes, types or attributes may have caused, and says which. May be NULL.
  void (*refuse)(const struct hd_expansion *expansion, hd_location where, const char *message);
  const struct hd_expansion *expansion;
} hd_scope;

enum { HD_MAX_LIST = 1 << 16 };

// ---- Terms ----

hd_term hd_term_integer(int64_t value);
hd_term hd_term_truth(bool value);
hd_term hd_term_real(double value);
hd_term hd_term_expr(hd_expr expr, bool is_firm);

// The type that the term has if it meets nothing.
hd_dtype hd_term_type(const hd_scope *scope, hd_term term);
// f32 for f16 and bf16, else `type`.
hd_dtype hd_widened(hd_dtype type);
// The term as a cast would convert it.
hd_expr hd_term_cast(const hd_scope *scope, hd_term term, hd_dtype type);
// The same, but raises where a cast should have been written.
hd_expr hd_term_adapt(const hd_scope *scope, hd_location where, hd_term term, hd_dtype type);
// The term as a number, if its value is known.
hd_term hd_term_settle(hd_term term);

hd_term hd_term_unary(const hd_scope *scope, hd_location where, hd_expr_kind kind, hd_term a);
hd_term hd_term_binary(const hd_scope *scope, hd_location where, hd_expr_kind kind, hd_term a, hd_term b);
hd_term hd_term_select(const hd_scope *scope, hd_location where, hd_term condition, hd_term yes, hd_term no);

// ---- Operands ----

hd_operand hd_operand_single(hd_context *cx, hd_term term);
// Keeps `terms`.
hd_operand hd_operand_list(const hd_term *terms, int count);
hd_operand hd_operand_word(const char *word);
hd_operand hd_operand_of(hd_context *cx, const hd_constant *constant);

// Computes one member of a result from one member of each argument.
typedef hd_term hd_member_function(const hd_scope *scope, const hd_syntax *syntax, const hd_term *arguments);
// Applies `function` to the members of up to three operands, which are the values of `syntax`'s items.
hd_operand hd_broadcast(const hd_scope *scope, const hd_syntax *syntax, hd_member_function *function,
                        const hd_operand *arguments);

// ---- Expressions ----

hd_operand hd_evaluate(const hd_scope *scope, const hd_syntax *syntax);
// A term or a list.
hd_operand hd_evaluate_numbers(const hd_scope *scope, const hd_syntax *syntax);
// The items' values as one list.
hd_operand hd_evaluate_spliced(const hd_scope *scope, const hd_syntax *const *items, int count);
hd_term hd_evaluate_term(const hd_scope *scope, const hd_syntax *syntax);
// Its integers may be live sizes.
hd_constant hd_evaluate_constant(const hd_scope *scope, const hd_syntax *syntax);
// Pins those, for what needs plain numbers.
hd_constant hd_need_numbers(const hd_scope *scope, const hd_syntax *syntax, hd_constant value);
// A constant of integers.
hd_constant hd_evaluate_integers(const hd_scope *scope, const hd_syntax *syntax);
int64_t hd_evaluate_integer(const hd_scope *scope, const hd_syntax *syntax);
// A truth that depends on sizes at most. A list holds if all its members do.
hd_expr hd_evaluate_test(const hd_scope *scope, const hd_syntax *syntax);
// Whether it holds at every size.
bool hd_evaluate_condition(const hd_scope *scope, const hd_syntax *syntax);
hd_dtype hd_evaluate_type(const hd_scope *scope, const hd_syntax *syntax);

// For faults in values, as opposed to faults in how an expression is written.
_Noreturn void hd_refuse(const hd_scope *scope, hd_location where, const char *format, ...) HD_PRINTF(3, 4);
// Counts work against the limit, and raises past it.
void hd_effort_spend(const hd_scope *scope, hd_location where, int64_t steps);
const hd_operand *hd_locals_find(const hd_local *locals, const char *name);
const hd_local *hd_locals_add(hd_context *cx, const hd_local *locals, const char *name, hd_operand value);

// ---- Named functions ----

// Whether a call of this name means a function, given whether the user has an op of that name.
bool hd_is_function(const char *name, bool has_own_op);
hd_operand hd_evaluate_function(const hd_scope *scope, const hd_syntax *call);

#endif
