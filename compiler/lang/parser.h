// What the parsers and printers of op files and schedule files share: expressions, and a cursor over tokens.
#ifndef HEDDLE_LANG_PARSER_H
#define HEDDLE_LANG_PARSER_H

#include "compiler/lang/lexer.h"
#include "compiler/lang/syntax.h"

typedef struct {
  hd_context *cx;
  const hd_token *next;
  int depth;
  int version, newest_version; // of the format: that of the text at hand, and the last that can be read
} hd_parser;

// How tightly each form binds, loosest first.
typedef enum {
  HD_BINDS_NOTHING,
  HD_BINDS_CONDITIONAL,
  HD_BINDS_OR,
  HD_BINDS_AND,
  HD_BINDS_NOT,
  HD_BINDS_COMPARISON,
  HD_BINDS_SUM,
  HD_BINDS_PRODUCT,
  HD_BINDS_NEGATION,
  HD_BINDS_OUTSIDE,
  HD_BINDS_POSTFIX,
} hd_precedence;

// HD_BINDS_NOTHING for what is no binary operator.
hd_precedence hd_binary_precedence(const char *spelling);

// Starts on a file, and reads its `version` line if it has one. The source is copied.
hd_parser hd_parser_open(hd_context *cx, const hd_source *source);
// The same for a format that has versions from 1 to `newest`. A file that names none has version 1.
hd_parser hd_parser_open_up_to(hd_context *cx, const hd_source *source, int newest);
// Reads `version N` if that comes next, and refuses a version that it cannot read.
bool hd_parser_accept_version(hd_parser *p);

// `text` is a name or a symbol.
bool hd_token_is(const hd_token *token, const char *text);
bool hd_parser_accept(hd_parser *p, const char *text);
void hd_parser_expect(hd_parser *p, const char *text);
// The same as hd_parser_accept, where `text` may be on the next line.
bool hd_parser_accept_below(hd_parser *p, const char *text);
void hd_parser_skip_newline(hd_parser *p);
// Raises "expected WHAT, found ...".
_Noreturn void hd_parser_fail(const hd_parser *p, const char *what);

// Every recursion of a parser goes between these, which bound it.
void hd_parser_enter(hd_parser *p);
void hd_parser_leave(hd_parser *p);

// A block is read by `for (hd_parser_open_block(p); hd_parser_in_block(p); hd_parser_end_statement(p))`.
void hd_parser_open_block(hd_parser *p);
bool hd_parser_in_block(hd_parser *p);
void hd_parser_end_statement(hd_parser *p);

// Copies the array of items, but not the text.
hd_syntax *hd_syntax_create(hd_context *cx, hd_syntax_kind kind, hd_location where, const char *text,
                            const hd_syntax *const *items, int count);

const hd_syntax *hd_parse_expression(hd_parser *p);
// expression [, expression]...
hd_syntaxes hd_parse_expressions(hd_parser *p);
// A NAME. `what` describes it in an error.
const hd_syntax *hd_parse_name(hd_parser *p, const char *what);
// ( [[NAME =] expression, ...] )
hd_syntaxes hd_parse_arguments(hd_parser *p);
// [NAME [= expression], ...] )
hd_syntaxes hd_parse_parameters(hd_parser *p);

// The items with commas between them.
const char *hd_syntaxes_print(hd_context *cx, hd_syntaxes items);

// Whether it is sum, maximum or another reduction that needs no declaration.
bool hd_is_built_in_reduction(const char *name);

#endif
