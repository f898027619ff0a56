#include "compiler/lang/parser.h"

#include <string.h>

enum { MAX_NESTING = 256 };

// ---- The cursor ----

bool hd_token_is(const hd_token *token, const char *text) {
  return (token->kind == HD_TOKEN_NAME || token->kind == HD_TOKEN_SYMBOL) && token->text[0] == text[0] &&
         strcmp(token->text, text) == 0;
}

bool hd_parser_accept(hd_parser *p, const char *text) {
  if (!hd_token_is(p->next, text)) return false;
  p->next++;
  return true;
}

bool hd_parser_accept_below(hd_parser *p, const char *text) {
  if (p->next->kind == HD_TOKEN_NEWLINE && hd_token_is(p->next + 1, text) && !hd_token_is(p->next + 2, "."))
    p->next++;
  return hd_parser_accept(p, text);
}

void hd_parser_skip_newline(hd_parser *p) {
  if (p->next->kind == HD_TOKEN_NEWLINE) p->next++;
}

void hd_parser_fail(const hd_parser *p, const char *what) {
  const hd_token *token = p->next;
  const char *found = token->kind == HD_TOKEN_END       ? "the end of the text"
                      : token->kind == HD_TOKEN_NEWLINE ? "the end of the line"
                      : token->kind == HD_TOKEN_STRING  ? "a string"
                                                        : hd_format(p->cx, "'%s'", token->text);
  hd_raise_at(p->cx, token->where, "expected %s, found %s", what, found);
}

void hd_parser_expect(hd_parser *p, const char *text) {
  if (!hd_parser_accept(p, text)) hd_parser_fail(p, hd_format(p->cx, "'%s'", text));
}

static void check_nesting(hd_context *cx, hd_location where, int depth) {
  if (depth > MAX_NESTING) hd_raise_at(cx, where, "this is nested more than %d deep", MAX_NESTING);
}

void hd_parser_enter(hd_parser *p) {
  check_nesting(p->cx, p->next->where, ++p->depth);
}

void hd_parser_leave(hd_parser *p) {
  p->depth--;
}

void hd_parser_open_block(hd_parser *p) {
  if (!hd_parser_accept_below(p, "{")) hd_parser_fail(p, "'{'");
  hd_parser_enter(p);
}

bool hd_parser_in_block(hd_parser *p) {
  hd_parser_skip_newline(p);
  if (p->next->kind == HD_TOKEN_END) hd_parser_fail(p, "'}'");
  if (!hd_parser_accept(p, "}")) return true;
  hd_parser_leave(p);
  return false;
}

void hd_parser_end_statement(hd_parser *p) {
  if (p->next->kind != HD_TOKEN_NEWLINE && p->next->kind != HD_TOKEN_END && !hd_token_is(p->next, "}"))
    hd_parser_fail(p, "the end of the line");
  hd_parser_skip_newline(p);
}

// [version INTEGER]
bool hd_parser_accept_version(hd_parser *p) {
  if (!hd_parser_accept(p, "version")) return false;
  if (p->next->kind != HD_TOKEN_INTEGER) hd_parser_fail(p, "a version number");
  if (p->next->integer < 1 || p->next->integer > p->newest_version)
    hd_raise_at(p->cx, p->next->where, "this file has version %s, and this Heddle reads version%s %d",
                p->next->text, p->newest_version > 1 ? "s 1 to" : "", p->newest_version);
  p->version = (int)p->next++->integer;
  return true;
}

hd_parser hd_parser_open(hd_context *cx, const hd_source *source) {
  return hd_parser_open_up_to(cx, source, 1);
}

hd_parser hd_parser_open_up_to(hd_context *cx, const hd_source *source, int newest) {
  // Locations point at the source for as long as the context lives.
  hd_source *kept = HD_NEW(cx, hd_source);
  kept->path = hd_format(cx, "%s", source->path);
  kept->text = hd_copy(cx, source->text, strlen(source->text) + 1, 1);
  hd_parser p = {.cx = cx, .next = hd_tokenize(cx, kept), .version = 1, .newest_version = newest};
  if (hd_parser_accept_version(&p)) hd_parser_end_statement(&p);
  return p;
}

// ---- Expressions ----

// A chain such as a + b + c deepens the tree with no recursion here, so trees carry their height.
typedef struct {
  hd_syntax syntax;
  int height;
} measured_syntax;

hd_syntax *hd_syntax_create(hd_context *cx, hd_syntax_kind kind, hd_location where, const char *text,
                            const hd_syntax *const *items, int count) {
  measured_syntax *node = HD_NEW(cx, measured_syntax);
  node->syntax = (hd_syntax){.kind = kind, .where = where, .text = text, .count = count};
  if (count) node->syntax.items = HD_COPY(cx, const hd_syntax *, items, count);
  for (int i = 0; i < count; i++) {
    const measured_syntax *item = (const measured_syntax *)items[i];
    if (item && item->height >= node->height) node->height = item->height + 1;
  }
  check_nesting(cx, where, node->height);
  return &node->syntax;
}

static const hd_syntax *pair(hd_parser *p, hd_syntax_kind kind, hd_location where, const char *text,
                             const hd_syntax *first, const hd_syntax *second) {
  return hd_syntax_create(p->cx, kind, where, text, (const hd_syntax *[]){first, second}, 2);
}

static const hd_syntax *wrap(hd_parser *p, hd_syntax_kind kind, hd_location where, const char *text,
                             const hd_syntax *item) {
  return hd_syntax_create(p->cx, kind, where, text, &item, 1);
}

hd_precedence hd_binary_precedence(const char *spelling) {
  static const struct {
    const char *spelling;
    hd_precedence precedence;
  } operators[] = {
      {"or", HD_BINDS_OR},         {"and", HD_BINDS_AND},       {"<", HD_BINDS_COMPARISON},
      {"<=", HD_BINDS_COMPARISON}, {">", HD_BINDS_COMPARISON},  {">=", HD_BINDS_COMPARISON},
      {"==", HD_BINDS_COMPARISON}, {"!=", HD_BINDS_COMPARISON}, {"+", HD_BINDS_SUM},
      {"-", HD_BINDS_SUM},         {"*", HD_BINDS_PRODUCT},     {"/", HD_BINDS_PRODUCT},
      {"%", HD_BINDS_PRODUCT},
  };
  for (int i = 0; i < HD_COUNT(operators); i++)
    if (operators[i].spelling[0] == spelling[0] && strcmp(operators[i].spelling, spelling) == 0)
      return operators[i].precedence;
  return HD_BINDS_NOTHING;
}

const hd_syntax *hd_parse_name(hd_parser *p, const char *what) {
  if (p->next->kind != HD_TOKEN_NAME) hd_parser_fail(p, what);
  const hd_token *name = p->next++;
  return hd_syntax_create(p->cx, HD_SYNTAX_NAME, name->where, name->text, NULL, 0);
}

// [item, ...] [,] CLOSER. The items follow `head`, if there is one.
static hd_syntaxes parse_items(hd_parser *p, const hd_syntax *head,
                               const hd_syntax *(*parse_item)(hd_parser *), const char *closer) {
  hd_syntaxes items = {0};
  if (head) HD_PUSH(p->cx, items, head);
  while (!hd_parser_accept(p, closer)) {
    HD_PUSH(p->cx, items, parse_item(p));
    if (!hd_parser_accept(p, ",") && !hd_token_is(p->next, closer))
      hd_parser_fail(p, hd_format(p->cx, "',' or '%s'", closer));
  }
  return items;
}

// [NAME =] expression
static const hd_syntax *parse_argument(hd_parser *p) {
  const hd_token *name = p->next;
  if (name->kind != HD_TOKEN_NAME || !hd_token_is(name + 1, "=")) return hd_parse_expression(p);
  p->next += 2;
  return wrap(p, HD_SYNTAX_KEYWORD, name->where, name->text, hd_parse_expression(p));
}

hd_syntaxes hd_parse_arguments(hd_parser *p) {
  hd_parser_expect(p, "(");
  return parse_items(p, NULL, parse_argument, ")");
}

// NAME [= expression]
static const hd_syntax *parse_parameter(hd_parser *p) {
  const hd_syntax *name = hd_parse_name(p, "a parameter's name");
  if (!hd_parser_accept(p, "=")) return name;
  return wrap(p, HD_SYNTAX_KEYWORD, name->where, name->text, hd_parse_expression(p));
}

hd_syntaxes hd_parse_parameters(hd_parser *p) {
  hd_syntaxes parameters = parse_items(p, NULL, parse_parameter, ")");
  HD_EACH (parameter, parameters)
    for (const hd_syntax **earlier = parameters.items; earlier < parameter; earlier++)
      if (strcmp((*earlier)->text, (*parameter)->text) == 0)
        hd_raise_at(p->cx, (*parameter)->where, "there are two parameters called '%s'", (*parameter)->text);
  return parameters;
}

// expression | [expression] : [expression]
static const hd_syntax *parse_subscript(hd_parser *p) {
  hd_location where = p->next->where;
  const hd_syntax *start = hd_token_is(p->next, ":") ? NULL : hd_parse_expression(p);
  if (!hd_parser_accept(p, ":")) return start;
  bool is_open = hd_token_is(p->next, "]") || hd_token_is(p->next, ",");
  return pair(p, HD_SYNTAX_SLICE, where, NULL, start, is_open ? NULL : hd_parse_expression(p));
}

// ( expression ) | ( [expression, ...] )
static const hd_syntax *parse_parentheses(hd_parser *p, hd_location where) {
  hd_syntaxes items = parse_items(p, NULL, hd_parse_expression, ")");
  if (items.count == 1 && !hd_token_is(p->next - 2, ",")) return items.items[0];
  return hd_syntax_create(p->cx, HD_SYNTAX_TUPLE, where, NULL, items.items, items.count);
}

// INTEGER | REAL | STRING
static const hd_syntax *parse_literal(hd_parser *p) {
  const hd_token *token = p->next;
  hd_syntax *literal = hd_syntax_create(p->cx, HD_SYNTAX_STRING, token->where, token->text, NULL, 0);
  if (token->kind == HD_TOKEN_INTEGER) {
    literal->kind = HD_SYNTAX_INTEGER;
    literal->integer = token->integer;
  } else if (token->kind == HD_TOKEN_REAL) {
    literal->kind = HD_SYNTAX_REAL;
    literal->real = token->real;
  } else if (token->kind != HD_TOKEN_STRING) {
    hd_parser_fail(p, "an expression");
  }
  p->next++;
  return literal;
}

// ( expression, ... ), after the name and the indices of a declared reduction
static const hd_syntax *parse_terms(hd_parser *p, const hd_token *name, hd_syntaxes indices) {
  hd_location where = p->next++->where;
  hd_syntaxes terms = parse_items(p, NULL, hd_parse_expression, ")"), items = {0};
  HD_PUSH(p->cx, items, hd_syntax_create(p->cx, HD_SYNTAX_TUPLE, where, NULL, terms.items, terms.count));
  HD_EACH (index, indices) HD_PUSH(p->cx, items, *index);
  return hd_syntax_create(p->cx, HD_SYNTAX_REDUCTION, name->where, name->text, items.items, items.count);
}

// literal | NAME [arguments [terms]] | parentheses | '[' [expression, ...] ']'
static const hd_syntax *parse_primary(hd_parser *p) {
  const hd_token *token = p->next;
  if (hd_parser_accept(p, "(")) return parse_parentheses(p, token->where);
  if (hd_parser_accept(p, "[")) {
    hd_syntaxes items = parse_items(p, NULL, hd_parse_expression, "]");
    return hd_syntax_create(p->cx, HD_SYNTAX_LIST, token->where, NULL, items.items, items.count);
  }
  if (token->kind != HD_TOKEN_NAME) return parse_literal(p);
  if (hd_binary_precedence(token->text) || hd_token_is(token, "outside")) hd_parser_fail(p, "an expression");
  if (!hd_token_is(token + 1, "(")) return hd_parse_name(p, "a name");
  p->next++;
  hd_syntaxes arguments = hd_parse_arguments(p);
  if (hd_token_is(p->next, "(")) return parse_terms(p, token, arguments);
  return hd_syntax_create(p->cx, HD_SYNTAX_CALL, token->where, token->text, arguments.items, arguments.count);
}

// primary ('[' [subscript, ...] ']' | . NAME)...
static const hd_syntax *parse_postfix(hd_parser *p) {
  const hd_syntax *value = parse_primary(p);
  for (;;) {
    if (hd_parser_accept(p, "[")) {
      hd_syntaxes items = parse_items(p, value, parse_subscript, "]");
      value = hd_syntax_create(p->cx, HD_SYNTAX_INDEX, value->where, NULL, items.items, items.count);
    } else if (hd_parser_accept(p, ".")) {
      value = wrap(p, HD_SYNTAX_PATH, value->where, hd_parse_name(p, "a name after '.'")->text, value);
    } else {
      return value;
    }
  }
}

static const hd_syntax *parse_binary(hd_parser *p, hd_precedence loosest);

bool hd_is_built_in_reduction(const char *name) {
  static const char *const names[] = {"sum", "product", "maximum", "minimum", "every", "some"};
  for (int i = 0; i < HD_COUNT(names); i++)
    if (strcmp(name, names[i]) == 0) return true;
  return false;
}

static bool starts_reduction(const hd_token *token) {
  return token->kind == HD_TOKEN_NAME && hd_token_is(token + 1, "(") && hd_is_built_in_reduction(token->text);
}

// REDUCER ( [expression, ...] ) product
static const hd_syntax *parse_reduction(hd_parser *p) {
  const hd_token *name = p->next;
  const hd_syntax *placeholder = hd_parse_name(p, "a reduction");
  hd_parser_expect(p, "(");
  hd_syntaxes items = parse_items(p, placeholder, hd_parse_expression, ")");
  hd_parser_skip_newline(p);
  HD_ASSERT(p->cx, items.items);
  items.items[0] = parse_binary(p, HD_BINDS_PRODUCT);
  return hd_syntax_create(p->cx, HD_SYNTAX_REDUCTION, name->where, name->text, items.items, items.count);
}

// - operand | not comparison | reduction | postfix [outside operand]
static const hd_syntax *parse_operand(hd_parser *p) {
  const hd_token *token = p->next;
  const hd_syntax *value;
  hd_parser_enter(p);
  if (hd_parser_accept(p, "-")) {
    value = wrap(p, HD_SYNTAX_UNARY, token->where, token->text, parse_operand(p));
  } else if (hd_parser_accept(p, "not")) {
    hd_parser_skip_newline(p);
    value = wrap(p, HD_SYNTAX_UNARY, token->where, token->text, parse_binary(p, HD_BINDS_COMPARISON));
  } else if (starts_reduction(token)) {
    value = parse_reduction(p);
  } else {
    value = parse_postfix(p);
    token = p->next;
    if (hd_parser_accept(p, "outside"))
      value = pair(p, HD_SYNTAX_OUTSIDE, token->where, NULL, value, parse_operand(p));
  }
  hd_parser_leave(p);
  return value;
}

// operand [OPERATOR operand]..., as long as the operators bind at least as tightly as `loosest`
static const hd_syntax *parse_binary(hd_parser *p, hd_precedence loosest) {
  const hd_syntax *left = parse_operand(p);
  for (hd_precedence previous = HD_BINDS_NOTHING;;) {
    const hd_token *token = p->next;
    hd_precedence own = token->kind == HD_TOKEN_STRING ? HD_BINDS_NOTHING : hd_binary_precedence(token->text);
    if (own < loosest) return left;
    if (own == HD_BINDS_COMPARISON && previous == own)
      hd_raise_at(p->cx, token->where, "comparisons do not chain; join them with 'and'");
    p->next++;
    left = pair(p, HD_SYNTAX_BINARY, token->where, token->text, left, parse_binary(p, own + 1));
    previous = own;
  }
}

// binary [? expression : expression]
const hd_syntax *hd_parse_expression(hd_parser *p) {
  const hd_syntax *items[3] = {parse_binary(p, HD_BINDS_OR)};
  hd_location where = p->next->where;
  if (!hd_parser_accept(p, "?")) return items[0];
  hd_parser_enter(p);
  items[1] = hd_parse_expression(p);
  hd_parser_expect(p, ":");
  items[2] = hd_parse_expression(p);
  hd_parser_leave(p);
  return hd_syntax_create(p->cx, HD_SYNTAX_CONDITIONAL, where, NULL, items, 3);
}

hd_syntaxes hd_parse_expressions(hd_parser *p) {
  hd_syntaxes items = {0};
  do HD_PUSH(p->cx, items, hd_parse_expression(p));
  while (hd_parser_accept(p, ","));
  return items;
}
