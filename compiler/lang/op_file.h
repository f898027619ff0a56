// Ops as written.
#ifndef HEDDLE_LANG_OP_FILE_H
#define HEDDLE_LANG_OP_FILE_H

#include "compiler/lang/op.h"
#include "compiler/lang/parser.h"

// size | size... | size...(length)
typedef struct {
  const hd_syntax *size; // a NAME, which matching may bind, or an expression to compare with
  bool is_group;
  const hd_syntax *length; // or NULL
} hd_entry;

// NAME [ '[' entries ']' ] [: type] [replaces NAME]
typedef struct {
  const char *name;
  hd_location where;
  bool has_entries; // else any shape fits
  HD_VECTOR(hd_entry) entries;
  const hd_syntax *type; // of an output, or NULL
  const char *replaces;  // the input whose memory an output may take, or NULL
} hd_parameter;

typedef HD_VECTOR(hd_parameter) hd_parameters;
typedef HD_VECTOR(struct hd_statement *) hd_statements;

typedef enum {
  HD_STATEMENT_DEFINE,    // items, ... = value: a compile-time value, or the results of an op
  HD_STATEMENT_STAGE,     // name[items...] = value; inside a FOR, an assignment
  HD_STATEMENT_REQUIRE,   // require value [, message]; `items` are the message's STRINGs and expressions
  HD_STATEMENT_LIMIT,     // require value in least..most [, message], of a tensor's elements
  HD_STATEMENT_TABLE,     // table name = value
  HD_STATEMENT_FOR,       // for items, ... [while value] { body }
  HD_STATEMENT_ALGORITHM, // algorithm name [(items...)] [when value] { body }
} hd_statement_kind;

typedef struct hd_statement {
  hd_statement_kind kind;
  hd_location where;
  const char *name, *message;
  hd_syntaxes items;
  const hd_syntax *value, *least, *most;
  hd_statements body;
} hd_statement;

struct hd_op {
  const char *name;
  hd_location where;
  bool is_users;    // it comes from a user's file
  bool is_built_in; // it has the name and the definition of a built-in op, whichever file it comes from
  const char *role; // of the built-in op of this name, or NULL; see library.h
  hd_parameters inputs, outputs;
  hd_syntaxes attributes;   // a NAME, or a KEYWORD with its default
  const hd_syntax *formula; // of an elementwise op, which has one output, `y`, and no body
  hd_statements body;
  // Only a declared reduction has these: a KEYWORD for each member, with its identity. It has no tensors, and
  // its name is "reduction NAME", which no op can have.
  hd_syntaxes identities;
};

#define HD_REDUCTION_PREFIX "reduction "

// Reads what follows the word `op`.
hd_op *hd_parse_op(hd_parser *p);
// Likewise for `reduction`.
hd_op *hd_parse_reduction(hd_parser *p);

// The number of the input that this output is declared to replace, or -1.
int hd_replaced_input(const hd_op *op, int output);

// These raise an error at `where` unless a call of the op could be so.
void hd_check_tensor_count(hd_context *cx, const hd_op *op, int count, hd_location where);
void hd_check_output_count(hd_context *cx, const hd_op *op, int count, hd_location where);
void hd_check_attribute(hd_context *cx, const hd_op *op, const char *name, hd_location where);

// "x[N, I...]"
const char *hd_parameter_print(hd_context *cx, const hd_parameter *parameter);

#endif
