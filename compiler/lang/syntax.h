// The expression syntax that op files and schedule files share, and their compile-time values.
#ifndef HEDDLE_LANG_SYNTAX_H
#define HEDDLE_LANG_SYNTAX_H

#include "compiler/base/context.h"

typedef enum {
  HD_SYNTAX_INTEGER,     // integer
  HD_SYNTAX_REAL,        // real
  HD_SYNTAX_STRING,      // text
  HD_SYNTAX_NAME,        // text
  HD_SYNTAX_UNARY,       // text items[0]
  HD_SYNTAX_BINARY,      // items[0] text items[1]
  HD_SYNTAX_CONDITIONAL, // items[0] ? items[1] : items[2]
  HD_SYNTAX_CALL,        // text(items...)
  HD_SYNTAX_KEYWORD,     // text = items[0], as an argument
  HD_SYNTAX_INDEX,       // items[0][items[1]...]
  HD_SYNTAX_SLICE,       // items[0]:items[1] as a subscript; either may be NULL
  HD_SYNTAX_LIST,        // [items...]
  HD_SYNTAX_TUPLE,       // (items[0], items[1]...)
  HD_SYNTAX_PATH,        // items[0].text
  HD_SYNTAX_REDUCTION,   // text(items[1]...) items[0]
  HD_SYNTAX_OUTSIDE,     // items[0] outside items[1]
} hd_syntax_kind;

typedef struct hd_syntax {
  hd_syntax_kind kind;
  hd_location where;
  const char *text;
  int64_t integer;
  double real;
  int count;
  const struct hd_syntax **items;
} hd_syntax;

typedef HD_VECTOR(const hd_syntax *) hd_syntaxes;

// Text that parses back to the same tree.
const char *hd_syntax_print(hd_context *cx, const hd_syntax *syntax);

// A value known at compile time: a size, an attribute, a schedule's parameter or a fact about a device.
typedef struct {
  enum { HD_INTEGERS, HD_REALS, HD_WORD } kind; // true is 1. A type is the word "f32".
  bool is_list;                                 // else `count` is 1
  int count;
  const int64_t *integers;
  const double *reals;
  const char *word;
} hd_constant;

typedef struct {
  const char *name;
  hd_constant value;
} hd_binding;

typedef HD_VECTOR(hd_binding) hd_bindings;

// These copy what they are given.
hd_constant hd_constant_integer(hd_context *cx, int64_t value);
hd_constant hd_constant_integers(hd_context *cx, const int64_t *values, int count);
hd_constant hd_constant_real(hd_context *cx, double value);
hd_constant hd_constant_reals(hd_context *cx, const double *values, int count);
hd_constant hd_constant_word(hd_context *cx, const char *word);
const char *hd_constant_print(hd_context *cx, hd_constant value);
// A string literal for any text.
const char *hd_string_print(hd_context *cx, const char *string);

// The last binding of `name`, or NULL.
const hd_constant *hd_bindings_find(const hd_bindings *bindings, const char *name);

// Evaluates an expression of constants. An unknown name raises an error that lists the known ones.
hd_constant hd_syntax_evaluate(hd_context *cx, const hd_syntax *syntax, const hd_bindings *bindings);
// The same, where a single integer is needed.
int64_t hd_syntax_integer(hd_context *cx, const hd_syntax *syntax, const hd_bindings *bindings);

#endif
