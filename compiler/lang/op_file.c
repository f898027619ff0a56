#include "compiler/lang/op_file.h"

#include "compiler/base/text.h"

#include <string.h>

// ---- Parsing ----

typedef enum { IN_OP, IN_ALGORITHM, IN_FOR } block_kind;

static hd_statements parse_block(hd_parser *p, block_kind kind);

// Splits "text {expression} text" into its pieces.
static hd_syntaxes parse_message(hd_context *cx, const hd_token *string) {
  hd_syntaxes pieces = {0};
  for (const char *at = string->text; *at;) {
    int length = (int)strcspn(at, *at == '{' ? "}" : "{");
    const char *text = hd_format(cx, "%.*s", length, at);
    at += length;
    if (*text != '{') {
      HD_PUSH(cx, pieces, hd_syntax_create(cx, HD_SYNTAX_STRING, string->where, text, NULL, 0));
      continue;
    }
    if (*at++ != '}') hd_raise_at(cx, string->where, "a '{' in this message has no '}'");
    hd_parser inner = {.cx = cx, .next = hd_tokenize_fragment(cx, text + 1, string->where)};
    HD_PUSH(cx, pieces, hd_parse_expression(&inner));
    if (inner.next->kind != HD_TOKEN_END) hd_parser_fail(&inner, "'}' in this message");
  }
  return pieces;
}

// require expression [in expression .. expression] [, STRING]
static void parse_require(hd_parser *p, hd_statement *statement) {
  statement->kind = HD_STATEMENT_REQUIRE;
  statement->value = hd_parse_expression(p);
  if (hd_parser_accept(p, "in")) {
    statement->kind = HD_STATEMENT_LIMIT;
    statement->least = hd_parse_expression(p);
    hd_parser_expect(p, "..");
    statement->most = hd_parse_expression(p);
  }
  if (!hd_parser_accept(p, ",")) return;
  if (p->next->kind != HD_TOKEN_STRING) hd_parser_fail(p, "a message in quotes");
  statement->message = p->next->text;
  statement->items = parse_message(p->cx, p->next++);
}

// table NAME = expression
static void parse_table(hd_parser *p, hd_statement *statement) {
  statement->kind = HD_STATEMENT_TABLE;
  statement->name = hd_parse_name(p, "a name for the table")->text;
  hd_parser_expect(p, "=");
  statement->value = hd_parse_expression(p);
}

// for expression, ... [while expression] block
static void parse_for(hd_parser *p, hd_statement *statement) {
  statement->kind = HD_STATEMENT_FOR;
  statement->items = hd_parse_expressions(p);
  if (hd_parser_accept_below(p, "while")) statement->value = hd_parse_expression(p);
  statement->body = parse_block(p, IN_FOR);
  int count = statement->body.count;
  if (!count || statement->body.items[count - 1]->kind != HD_STATEMENT_STAGE)
    hd_raise_at(p->cx, statement->where, "this 'for' has no assignment");
}

// algorithm NAME [( parameters )] [when expression] block
static void parse_algorithm(hd_parser *p, hd_statement *statement) {
  statement->kind = HD_STATEMENT_ALGORITHM;
  statement->name = hd_parse_name(p, "a name for the algorithm")->text;
  if (hd_parser_accept(p, "(")) statement->items = hd_parse_parameters(p);
  HD_EACH (setting, statement->items)
    if ((*setting)->kind != HD_SYNTAX_KEYWORD)
      hd_raise_at(p->cx, (*setting)->where, "the setting '%s' needs a default", (*setting)->text);
  if (hd_parser_accept_below(p, "when")) statement->value = hd_parse_expression(p);
  statement->body = parse_block(p, IN_ALGORITHM);
}

// NAME, ... = expression | NAME '[' [expression, ...] ']' = expression
static void parse_definition(hd_parser *p, hd_statement *statement) {
  const hd_syntax *name = hd_parse_name(p, "a statement");
  if (hd_parser_accept(p, "[")) {
    statement->kind = HD_STATEMENT_STAGE;
    statement->name = name->text;
    if (!hd_token_is(p->next, "]")) statement->items = hd_parse_expressions(p);
    if (!hd_parser_accept(p, "]")) hd_parser_fail(p, "',' or ']'");
  } else {
    statement->kind = HD_STATEMENT_DEFINE;
    HD_PUSH(p->cx, statement->items, name);
    while (hd_parser_accept(p, ",")) HD_PUSH(p->cx, statement->items, hd_parse_name(p, "a name"));
  }
  hd_parser_expect(p, "=");
  statement->value = hd_parse_expression(p);
}

// A keyword can still name a stage or a value.
static bool accept_keyword(hd_parser *p, const char *keyword) {
  return hd_token_is(p->next, keyword) && !hd_token_is(p->next + 1, "=") &&
         (!hd_token_is(p->next + 1, "[") || strcmp(keyword, "require") == 0) && hd_parser_accept(p, keyword);
}

static hd_statement *parse_statement(hd_parser *p) {
  hd_statement *statement = HD_NEW(p->cx, hd_statement);
  statement->where = p->next->where;
  if (accept_keyword(p, "require"))
    parse_require(p, statement);
  else if (accept_keyword(p, "table"))
    parse_table(p, statement);
  else if (accept_keyword(p, "for"))
    parse_for(p, statement);
  else if (accept_keyword(p, "algorithm"))
    parse_algorithm(p, statement);
  else
    parse_definition(p, statement);
  return statement;
}

static void check_place_in_for(hd_context *cx, const hd_statement *statement, hd_statements earlier) {
  const hd_statement *last = earlier.count ? earlier.items[earlier.count - 1] : NULL;
  const char *updated = last && last->kind == HD_STATEMENT_STAGE ? last->name : NULL;
  bool is_value = statement->kind == HD_STATEMENT_DEFINE && statement->items.count == 1;
  if (statement->kind != HD_STATEMENT_STAGE && (updated || !is_value))
    hd_raise_at(cx, statement->where,
                "a 'for' holds only named values, and then assignments such as f[i] = value");
  if (updated && strcmp(statement->name, updated) != 0)
    hd_raise_at(cx, statement->where, "a 'for' updates one stage, and this one updates '%s' already",
                updated);
}

static void check_place(hd_context *cx, const hd_statement *statement, hd_statements earlier,
                        block_kind kind) {
  if (kind == IN_FOR) check_place_in_for(cx, statement, earlier);
  if (statement->kind != HD_STATEMENT_ALGORITHM) return;
  if (kind != IN_OP) hd_raise_at(cx, statement->where, "algorithms do not nest");
  HD_EACH (other, earlier) {
    if ((*other)->kind != HD_STATEMENT_ALGORITHM) continue;
    if (strcmp((*other)->name, statement->name) == 0)
      hd_raise_at(cx, statement->where, "there are two algorithms called '%s'", statement->name);
    if (earlier.items[earlier.count - 1]->kind != HD_STATEMENT_ALGORITHM)
      hd_raise_at(cx, statement->where, "an op's algorithms must follow one another");
  }
}

// { statement... }
static hd_statements parse_block(hd_parser *p, block_kind kind) {
  hd_statements statements = {0};
  for (hd_parser_open_block(p); hd_parser_in_block(p); hd_parser_end_statement(p)) {
    hd_statement *statement = parse_statement(p);
    check_place(p->cx, statement, statements, kind);
    HD_PUSH(p->cx, statements, statement);
  }
  return statements;
}

// expression [... [( expression )]]
static hd_entry parse_entry(hd_parser *p) {
  hd_entry entry = {.size = hd_parse_expression(p)};
  entry.is_group = hd_parser_accept(p, "...");
  if (entry.is_group && hd_parser_accept(p, "(")) {
    entry.length = hd_parse_expression(p);
    hd_parser_expect(p, ")");
  }
  return entry;
}

// NAME ['[' [entry, ...] ']']
static hd_parameter parse_tensor(hd_parser *p) {
  const hd_syntax *name = hd_parse_name(p, "a tensor's name");
  hd_parameter tensor = {.name = name->text, .where = name->where, .has_entries = hd_parser_accept(p, "[")};
  if (!tensor.has_entries || hd_parser_accept(p, "]")) return tensor;
  do HD_PUSH(p->cx, tensor.entries, parse_entry(p));
  while (hd_parser_accept(p, ","));
  if (!hd_parser_accept(p, "]")) hd_parser_fail(p, "',' or ']'");
  return tensor;
}

// ( [tensor, ...] [; parameters] )
static void parse_inputs(hd_parser *p, hd_op *op) {
  hd_parser_expect(p, "(");
  if (!hd_token_is(p->next, ";") && !hd_token_is(p->next, ")")) {
    do HD_PUSH(p->cx, op->inputs, parse_tensor(p));
    while (hd_parser_accept(p, ","));
  }
  if (hd_parser_accept(p, ";"))
    op->attributes = hd_parse_parameters(p);
  else if (!hd_parser_accept(p, ")"))
    hd_parser_fail(p, "',', ')', or ';' before the attributes");
}

int hd_replaced_input(const hd_op *op, int output) {
  const char *name = op->outputs.items[output].replaces;
  for (int i = 0; name && i < op->inputs.count; i++)
    if (strcmp(op->inputs.items[i].name, name) == 0) return i;
  return -1;
}

// The name after `replaces`, for the op's latest output.
static void parse_replaced(hd_parser *p, hd_op *op) {
  const hd_syntax *name = hd_parse_name(p, "the name of an input");
  int last = op->outputs.count - 1;
  op->outputs.items[last].replaces = name->text;
  int input = hd_replaced_input(op, last);
  if (input < 0) hd_raise_at(p->cx, name->where, "%s has no tensor '%s' to replace", op->name, name->text);
  for (int i = 0; i < last; i++)
    if (hd_replaced_input(op, i) == input)
      hd_raise_at(p->cx, name->where, "'%s' replaces '%s' already", op->outputs.items[i].name, name->text);
}

// tensor [: expression] [replaces NAME], ...
static void parse_outputs(hd_parser *p, hd_op *op) {
  do {
    hd_parameter output = parse_tensor(p);
    if (hd_parser_accept(p, ":")) output.type = hd_parse_expression(p);
    HD_PUSH(p->cx, op->outputs, output);
    if (hd_parser_accept(p, "replaces")) parse_replaced(p, op);
  } while (hd_parser_accept(p, ","));
}

// [-> expression] = expression
static void parse_formula(hd_parser *p, hd_op *op) {
  HD_EACH (input, op->inputs)
    if (input->has_entries || strcmp(input->name, "y") == 0)
      hd_raise_at(p->cx, input->where, "an elementwise op's tensors have no sizes, and 'y' is its output");
  hd_parameter output = {.name = "y", .where = op->where};
  if (hd_parser_accept(p, "->")) output.type = hd_parse_expression(p);
  HD_PUSH(p->cx, op->outputs, output);
  hd_parser_expect(p, "=");
  op->formula = hd_parse_expression(p);
}

// Whether the rest of the op's first line leads to a formula, and not to a block.
static bool is_elementwise(const hd_token *token) {
  for (int open = 0; token->kind != HD_TOKEN_NEWLINE && token->kind != HD_TOKEN_END; token++) {
    open += hd_token_is(token, "(") - hd_token_is(token, ")");
    if (hd_token_is(token, "{")) return false;
    if (!open && hd_token_is(token, "=")) return true;
  }
  return false;
}

static void check_names_differ(hd_context *cx, const hd_op *op) {
  hd_map seen = {.by_text = true};
  HD_EACH (attribute, op->attributes) hd_map_put(cx, &seen, (*attribute)->text, op);
  for (int i = 0; i < op->inputs.count + op->outputs.count; i++) {
    bool is_input = i < op->inputs.count;
    if (!is_input && op->formula) break;
    const hd_parameter *tensor = is_input ? &op->inputs.items[i] : &op->outputs.items[i - op->inputs.count];
    if (hd_map_get(&seen, tensor->name))
      hd_raise_at(cx, tensor->where, "there are two parameters called '%s'", tensor->name);
    hd_map_put(cx, &seen, tensor->name, op);
  }
}

// NAME ( NAME = expression, ... [; parameters] ) block
hd_op *hd_parse_reduction(hd_parser *p) {
  hd_op *op = HD_NEW(p->cx, hd_op);
  const hd_syntax *name = hd_parse_name(p, "a name for the reduction");
  if (hd_is_built_in_reduction(name->text)) hd_raise_at(p->cx, name->where, "'%s' is built in", name->text);
  *op = (hd_op){hd_format(p->cx, HD_REDUCTION_PREFIX "%s", name->text), .where = name->where};
  hd_parser_expect(p, "(");
  do {
    const hd_syntax *member = hd_parse_name(p, "a member's name");
    HD_EACH (other, op->identities)
      if (strcmp((*other)->text, member->text) == 0)
        hd_raise_at(p->cx, member->where, "there are two members called '%s'", member->text);
    if (!hd_parser_accept(p, "=")) hd_parser_fail(p, "'=' and the member's value when there are no terms");
    const hd_syntax *identity = hd_parse_expression(p);
    HD_PUSH(p->cx, op->identities,
            hd_syntax_create(p->cx, HD_SYNTAX_KEYWORD, member->where, member->text, &identity, 1));
  } while (hd_parser_accept(p, ","));
  if (hd_parser_accept(p, ";"))
    op->attributes = hd_parse_parameters(p);
  else
    hd_parser_expect(p, ")");
  op->body = parse_block(p, IN_OP);
  HD_EACH (line, op->body)
    if ((*line)->kind != HD_STATEMENT_DEFINE || (*line)->items.count != 1)
      hd_raise_at(p->cx, (*line)->where, "a reduction holds only lines such as name = value");
  return op;
}

// op NAME inputs (formula | -> outputs block)
hd_op *hd_parse_op(hd_parser *p) {
  hd_op *op = HD_NEW(p->cx, hd_op);
  op->where = p->next->where;
  op->name = hd_parse_name(p, "a name for the op")->text;
  parse_inputs(p, op);
  if (is_elementwise(p->next)) {
    parse_formula(p, op);
  } else {
    if (!hd_parser_accept(p, "->")) hd_parser_fail(p, "'->' and the outputs, or '=' and a formula");
    parse_outputs(p, op);
    op->body = parse_block(p, IN_OP);
  }
  check_names_differ(p->cx, op);
  return op;
}

// ---- Checking calls ----

void hd_check_tensor_count(hd_context *cx, const hd_op *op, int count, hd_location where) {
  if (count != op->inputs.count)
    hd_raise_at(cx, where, "%s takes %d tensor%s, not %d", op->name, op->inputs.count,
                op->inputs.count == 1 ? "" : "s", count);
}

void hd_check_output_count(hd_context *cx, const hd_op *op, int count, hd_location where) {
  if (count != op->outputs.count)
    hd_raise_at(cx, where, "%s has %d output%s, not %d", op->name, op->outputs.count,
                op->outputs.count == 1 ? "" : "s", count);
}

void hd_check_attribute(hd_context *cx, const hd_op *op, const char *name, hd_location where) {
  hd_text known = {.cx = cx};
  HD_EACH (attribute, op->attributes)
    if (strcmp((*attribute)->text, name) == 0) return;
  HD_EACH (attribute, op->attributes) hd_text_item(&known, (*attribute)->text);
  hd_raise_at(cx, where, "%s has no attribute '%s'; it has %s", op->name, name,
              known.length ? hd_text_string(&known) : "none");
}

// ---- Printing ----

const char *hd_op_name(const hd_op *op) {
  return op->name;
}

const char *hd_parameter_print(hd_context *cx, const hd_parameter *parameter) {
  hd_text entries = {.cx = cx}, text = {.cx = cx};
  HD_EACH (entry, parameter->entries) {
    hd_text_item(&entries, hd_syntax_print(cx, entry->size));
    if (entry->is_group) hd_text_add(&entries, "...");
    if (entry->length) hd_text_add(&entries, "(%s)", hd_syntax_print(cx, entry->length));
  }
  hd_text_add(&text, "%s", parameter->name);
  if (parameter->has_entries) hd_text_add(&text, "[%s]", hd_text_string(&entries));
  if (parameter->type) hd_text_add(&text, ": %s", hd_syntax_print(cx, parameter->type));
  return hd_text_string(&text);
}

static const char *print_parameters(hd_context *cx, hd_parameters parameters) {
  hd_text text = {.cx = cx};
  HD_EACH (parameter, parameters) {
    hd_text_item(&text, hd_parameter_print(cx, parameter));
    if (parameter->replaces) hd_text_add(&text, " replaces %s", parameter->replaces);
  }
  return hd_text_string(&text);
}

static void add_statement(hd_text *text, const hd_statement *statement);

static void add_block(hd_text *text, hd_statements statements) {
  text->indent++;
  HD_EACH (statement, statements) add_statement(text, *statement);
  text->indent--;
  hd_text_line(text, "}");
}

static void add_statement(hd_text *text, const hd_statement *statement) {
  const char *value = statement->value ? hd_syntax_print(text->cx, statement->value) : "";
  const char *items = hd_syntaxes_print(text->cx, statement->items);
  switch (statement->kind) {
  case HD_STATEMENT_DEFINE: hd_text_line(text, "%s = %s", items, value); break;
  case HD_STATEMENT_STAGE: hd_text_line(text, "%s[%s] = %s", statement->name, items, value); break;
  case HD_STATEMENT_TABLE: hd_text_line(text, "table %s = %s", statement->name, value); break;
  case HD_STATEMENT_LIMIT:
  case HD_STATEMENT_REQUIRE:
    if (statement->least)
      value = hd_format(text->cx, "%s in %s .. %s", value, hd_syntax_print(text->cx, statement->least),
                        hd_syntax_print(text->cx, statement->most));
    hd_text_line(text, "require %s%s%s", value, statement->message ? ", " : "",
                 statement->message ? hd_string_print(text->cx, statement->message) : "");
    break;
  case HD_STATEMENT_FOR:
    hd_text_line(text, "for %s%s%s {", items, *value ? " while " : "", value);
    add_block(text, statement->body);
    break;
  case HD_STATEMENT_ALGORITHM:
    hd_text_line(text, "algorithm %s%s%s%s {", statement->name,
                 *items ? hd_format(text->cx, "(%s)", items) : "", *value ? " when " : "", value);
    add_block(text, statement->body);
    break;
  }
}

const char *hd_op_print(hd_context *cx, const hd_op *op) {
  hd_text text = {.cx = cx};
  bool is_reduction = op->identities.count;
  hd_text_add(&text, "%s%s(%s%s%s)", is_reduction ? "" : "op ", op->name,
              is_reduction ? hd_syntaxes_print(cx, op->identities) : print_parameters(cx, op->inputs),
              op->attributes.count ? "; " : "", hd_syntaxes_print(cx, op->attributes));
  if (op->formula) {
    const hd_syntax *type = op->outputs.items[0].type;
    if (type) hd_text_add(&text, " -> %s", hd_syntax_print(cx, type));
    hd_text_line(&text, " = %s", hd_syntax_print(cx, op->formula));
  } else {
    hd_text_line(&text, "%s%s {", is_reduction ? "" : " -> ", print_parameters(cx, op->outputs));
    add_block(&text, op->body);
  }
  return hd_text_string(&text);
}
