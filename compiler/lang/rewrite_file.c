#include "compiler/lang/rewrite_file.h"

#include <string.h>

#include "compiler/base/text.h"
#include "compiler/lang/evaluate.h"
#include "compiler/lang/op_file.h"

static const struct {
  const char *name;
  int fewest, most;
} queries[] = {
#define X(enumerator, name, fewest, most) {name, fewest, most},
    HD_QUERIES(X)
#undef X
};

hd_query hd_query_called(const char *name) {
  hd_query query = 0;
  while (query < HD_NO_QUERY && strcmp(queries[query].name, name) != 0) query++;
  return query;
}

int hd_operand_count(const hd_syntax *call) {
  int count = 0;
  while (count < call->count && call->items[count]->kind != HD_SYNTAX_KEYWORD) count++;
  return count;
}

// ---- Parsing ----

// NAME, ... = expression
static void parse_equation(hd_parser *p, hd_clause *clause, const char *what) {
  do HD_PUSH(p->cx, clause->names, hd_parse_name(p, what));
  while (hd_parser_accept(p, ","));
  hd_parser_expect(p, "=");
  clause->value = hd_parse_expression(p);
}

static hd_clause *start_clause(hd_parser *p, hd_clause_kind kind) {
  return HD_COPY(p->cx, hd_clause, (&(hd_clause){.kind = kind, .where = p->next->where}), 1);
}

// for NAME in NAME { equation... }
static void parse_for(hd_parser *p, hd_clause *loop) {
  HD_PUSH(p->cx, loop->names, hd_parse_name(p, "a name for each operand"));
  hd_parser_expect(p, "in");
  loop->value = hd_parse_name(p, "the name of a matched result");
  for (hd_parser_open_block(p); hd_parser_in_block(p); hd_parser_end_statement(p)) {
    hd_clause *definition = start_clause(p, HD_CLAUSE_DEFINE);
    parse_equation(p, definition, "a name to define");
    HD_PUSH(p->cx, loop->body, definition);
  }
  if (!loop->body.count) hd_raise_at(p->cx, loop->where, "this 'for' defines nothing");
}

// match equation | when expression | for ... | replace expression | equation
static const hd_clause *parse_clause(hd_parser *p) {
  hd_clause *clause = start_clause(p, HD_CLAUSE_DEFINE);
  if (hd_parser_accept(p, "match")) {
    clause->kind = HD_CLAUSE_MATCH;
    parse_equation(p, clause, "a name for the result, as in 'match y = relu(x)'");
  } else if (hd_parser_accept(p, "when")) {
    clause->kind = HD_CLAUSE_WHEN;
    clause->value = hd_parse_expression(p);
  } else if (hd_parser_accept(p, "for")) {
    clause->kind = HD_CLAUSE_FOR;
    parse_for(p, clause);
  } else if (hd_parser_accept(p, "replace")) {
    clause->kind = HD_CLAUSE_REPLACE;
    clause->value = hd_parse_expression(p);
  } else {
    parse_equation(p, clause, "'match', 'when', 'for', 'replace' or a name to define");
  }
  return clause;
}

// rewrite NAME [after precision] { clause... }
hd_graph_rewrite *hd_parse_rewrite(hd_parser *p) {
  hd_graph_rewrite *rewrite = HD_NEW(p->cx, hd_graph_rewrite);
  rewrite->where = p->next->where;
  rewrite->name = hd_parse_name(p, "a name for the rewrite")->text;
  rewrite->is_after_precision = hd_parser_accept(p, "after");
  if (rewrite->is_after_precision) hd_parser_expect(p, "precision");
  bool has_replaced = false;
  for (hd_parser_open_block(p); hd_parser_in_block(p); hd_parser_end_statement(p)) {
    const hd_clause *clause = parse_clause(p);
    if (has_replaced) hd_raise_at(p->cx, clause->where, "nothing may follow 'replace'");
    if (!rewrite->clauses.count && (clause->kind != HD_CLAUSE_MATCH || clause->names.count != 1))
      hd_raise_at(p->cx, clause->where,
                  "a rewrite starts with the one result that it replaces, as in 'match y = relu(x)'");
    has_replaced = clause->kind == HD_CLAUSE_REPLACE;
    HD_PUSH(p->cx, rewrite->clauses, clause);
  }
  if (!has_replaced) hd_raise_at(p->cx, rewrite->where, "this rewrite must end with 'replace'");
  return rewrite;
}

// ---- Checking ----

typedef struct {
  hd_context *cx;
  const hd_library *library;
  hd_map names; // that the clauses so far may bind
} checker;

static void check_name(const checker *c, const hd_syntax *name) {
  if (name->kind != HD_SYNTAX_NAME) hd_raise_at(c->cx, name->where, "expected the name of a tensor");
  if (!hd_map_get(&c->names, name->text))
    hd_raise_at(c->cx, name->where, "'%s' appears in no pattern or definition above", name->text);
}

static void check_arguments(const checker *c, const hd_syntax *call, int fewest, int most) {
  if (call->count < fewest || call->count > most)
    hd_raise_at(c->cx, call->where, "%s takes %s%d argument%s, not %d", call->text,
                fewest < most ? hd_format(c->cx, "%d to ", fewest) : "", most, most == 1 ? "" : "s",
                call->count);
}

// `op` is NULL where only a match will tell it.
static void check_attributes(const checker *c, const hd_syntax *call, const hd_op *op) {
  for (int i = hd_operand_count(call); i < call->count; i++) {
    const hd_syntax *argument = call->items[i];
    if (argument->kind != HD_SYNTAX_KEYWORD)
      hd_raise_at(c->cx, argument->where, "tensors come first, and attributes go by name");
    if (op) hd_check_attribute(c->cx, op, argument->text, argument->where);
  }
}

static void check_expression(const checker *c, const hd_syntax *syntax) {
  if (!syntax) return;
  if (syntax->kind == HD_SYNTAX_PATH) check_name(c, syntax->items[0]);
  for (int i = 0; i < syntax->count; i++) check_expression(c, syntax->items[i]);
  if (syntax->kind != HD_SYNTAX_CALL) return;
  hd_query query = hd_query_called(syntax->text);
  const hd_op *op = hd_library_find(c->library, syntax->text);
  if (query != HD_NO_QUERY) {
    check_arguments(c, syntax, queries[query].fewest, queries[query].most);
    if (query == HD_QUERY_MATCHED) check_name(c, syntax->items[0]);
  } else if (hd_map_get(&c->names, syntax->text)) {
    check_attributes(c, syntax, NULL);
  } else if (op) {
    check_attributes(c, syntax, op);
  } else if (!hd_is_function(syntax->text, false)) {
    hd_raise_at(c->cx, syntax->where, "there is no op or function called '%s'", syntax->text);
  }
}

static bool is_number(const hd_syntax *syntax) {
  if (syntax->kind == HD_SYNTAX_UNARY && syntax->text[0] == '-') return is_number(syntax->items[0]);
  return syntax->kind == HD_SYNTAX_INTEGER || syntax->kind == HD_SYNTAX_REAL;
}

static void check_op_pattern(const checker *c, const hd_syntax *pattern, int results) {
  const hd_op *op = hd_library_find(c->library, pattern->text);
  if (!op) hd_raise_at(c->cx, pattern->where, "there is no op called '%s'", pattern->text);
  hd_check_tensor_count(c->cx, op, hd_operand_count(pattern), pattern->where);
  hd_check_output_count(c->cx, op, results, pattern->where);
  check_attributes(c, pattern, op);
}

// NAME | number | pattern or pattern | OP ( pattern, ... [, NAME = expression]... )
static void check_pattern(checker *c, const hd_syntax *pattern, int results) {
  bool is_choice = pattern->kind == HD_SYNTAX_BINARY && strcmp(pattern->text, "or") == 0;
  if (pattern->kind == HD_SYNTAX_NAME) hd_map_put(c->cx, &c->names, pattern->text, pattern);
  if (pattern->kind == HD_SYNTAX_NAME || is_number(pattern)) return;
  if (!is_choice && pattern->kind != HD_SYNTAX_CALL)
    hd_raise_at(c->cx, pattern->where,
                "a pattern is a name, a number, an op such as add(a, b), or two patterns with 'or' between");
  int operands = pattern->count;
  if (!strcmp(pattern->text, HD_PATTERN_CONSTANT) || !strcmp(pattern->text, HD_PATTERN_SCALAR)) {
    check_arguments(c, pattern, 1, 1);
  } else if (!strcmp(pattern->text, HD_PATTERN_ELEMENTWISE)) {
    check_arguments(c, pattern, 0, 0);
  } else if (!is_choice) {
    check_op_pattern(c, pattern, results);
    operands = hd_operand_count(pattern);
  }
  for (int i = 0; i < operands; i++) check_pattern(c, pattern->items[i], is_choice ? results : 1);
  for (int i = operands; i < pattern->count; i++) check_expression(c, pattern->items[i]);
}

static void add_names(checker *c, const hd_clause *clause) {
  HD_EACH (name, clause->names) hd_map_put(c->cx, &c->names, (*name)->text, *name);
}

static void check_clause(checker *c, const hd_clause *clause) {
  if (clause->kind == HD_CLAUSE_MATCH) {
    const hd_syntax *known = clause->names.items[0];
    HD_EACH (name, clause->names)
      if (hd_map_get(&c->names, (*name)->text)) known = *name;
    check_name(c, known);
    check_pattern(c, clause->value, clause->names.count);
  } else if (clause->kind == HD_CLAUSE_FOR) {
    check_name(c, clause->value);
  } else {
    check_expression(c, clause->value);
  }
  add_names(c, clause);
  HD_EACH (inner, clause->body) check_clause(c, *inner);
}

void hd_check_rewrite(hd_context *cx, const hd_library *library, const hd_graph_rewrite *rewrite) {
  checker c = {cx, library, .names = {.by_text = true}};
  add_names(&c, rewrite->clauses.items[0]);
  HD_EACH (clause, rewrite->clauses) check_clause(&c, *clause);
}

// ---- Printing ----

static void add_block(hd_text *text, hd_clauses clauses) {
  text->indent++;
  HD_EACH (each, clauses) {
    const hd_clause *clause = *each;
    const char *names = hd_syntaxes_print(text->cx, clause->names);
    const char *value = hd_syntax_print(text->cx, clause->value);
    switch (clause->kind) {
    case HD_CLAUSE_MATCH: hd_text_line(text, "match %s = %s", names, value); break;
    case HD_CLAUSE_WHEN: hd_text_line(text, "when %s", value); break;
    case HD_CLAUSE_DEFINE: hd_text_line(text, "%s = %s", names, value); break;
    case HD_CLAUSE_REPLACE: hd_text_line(text, "replace %s", value); break;
    case HD_CLAUSE_FOR:
      hd_text_line(text, "for %s in %s {", names, value);
      add_block(text, clause->body);
      break;
    }
  }
  text->indent--;
  hd_text_line(text, "}");
}

const char *hd_rewrite_print(hd_context *cx, const hd_graph_rewrite *rewrite) {
  hd_text text = {.cx = cx};
  hd_text_line(&text, "rewrite %s%s {", rewrite->name, rewrite->is_after_precision ? " after precision" : "");
  add_block(&text, rewrite->clauses);
  return hd_text_string(&text);
}
