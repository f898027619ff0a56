#include "compiler/lang/schedule_file.h"

#include "compiler/base/text.h"
#include "compiler/lang/parser.h"

#include <string.h>

enum { MAX_HEADS = 64 };

// ---- Parsing ----

static hd_commands parse_block(hd_parser *p);

// NAME [. NAME]..., up to the first name that is called
static const hd_syntax *parse_path(hd_parser *p, const char *what) {
  const hd_syntax *path = hd_parse_name(p, what);
  while (hd_token_is(p->next, ".") && p->next[1].kind == HD_TOKEN_NAME && !hd_token_is(p->next + 2, "(")) {
    path = hd_syntax_create(p->cx, HD_SYNTAX_PATH, path->where, p->next[1].text, &path, 1);
    p->next += 2;
  }
  return path;
}

// NAME = expression
static void parse_let(hd_parser *p, hd_command *command) {
  command->name = hd_parse_name(p, "a name")->text;
  hd_parser_expect(p, "=");
  command->value = hd_parse_expression(p);
}

// NAME = expression [in {expression, ...} | in expression..expression]
static void parse_param(hd_parser *p, hd_command *command) {
  parse_let(p, command);
  if (!hd_parser_accept_below(p, "in")) return;
  if (hd_parser_accept(p, "{")) {
    hd_parser_skip_newline(p);
    command->items = hd_parse_expressions(p);
    if (!hd_parser_accept_below(p, "}")) hd_parser_fail(p, "',' or '}'");
    return;
  }
  command->is_range = true;
  HD_PUSH(p->cx, command->items, hd_parse_expression(p));
  hd_parser_expect(p, "..");
  HD_PUSH(p->cx, command->items, hd_parse_expression(p));
}

// expression
static void parse_require(hd_parser *p, hd_command *command) {
  command->value = hd_parse_expression(p);
}

// NAME [( NAME = expression, ... )]
static void parse_algorithm(hd_parser *p, hd_command *command) {
  command->name = hd_parse_name(p, "an algorithm's name")->text;
  if (hd_parser_accept(p, "(")) command->items = hd_parse_parameters(p);
  HD_EACH (setting, command->items)
    if ((*setting)->kind != HD_SYNTAX_KEYWORD)
      hd_raise_at(p->cx, (*setting)->where, "an algorithm's settings are given as NAME = VALUE");
}

// expression, ... = expression
static void parse_layout(hd_parser *p, hd_command *command) {
  command->items = hd_parse_expressions(p);
  hd_parser_expect(p, "=");
  command->value = hd_parse_expression(p);
}

// cudnn | heddle
static void parse_engine(hd_parser *p, hd_command *command) {
  if (!hd_token_is(p->next, "cudnn") && !hd_token_is(p->next, "heddle"))
    hd_parser_fail(p, "an engine: cudnn or heddle");
  command->name = hd_parse_name(p, "an engine")->text;
}

// f32 | f32_alone | asked
static void parse_precision(hd_parser *p, hd_command *command) {
  if (!hd_token_is(p->next, "f32") && !hd_token_is(p->next, "f32_alone") && !hd_token_is(p->next, "asked"))
    hd_parser_fail(p, "f32, f32_alone or asked (which follows --precision)");
  command->name = hd_parse_name(p, "a precision")->text;
}

static hd_command *parse_command(hd_parser *p);

// expression block [else block | else if ...]
static void parse_if(hd_parser *p, hd_command *command) {
  command->value = hd_parse_expression(p);
  command->then = parse_block(p);
  if (!hd_parser_accept_below(p, "else")) return;
  if (!hd_token_is(p->next, "if")) {
    command->otherwise = parse_block(p);
    return;
  }
  hd_parser_enter(p);
  HD_PUSH(p->cx, command->otherwise, parse_command(p));
  hd_parser_leave(p);
}

// NAME [arguments] [on path]
static void parse_use(hd_parser *p, hd_command *command) {
  command->name = hd_parse_name(p, "a definition's name")->text;
  if (hd_token_is(p->next, "(")) command->items = hd_parse_arguments(p);
  if (hd_parser_accept(p, "on")) command->value = parse_path(p, "the name of an op or a stage");
}

// path (. NAME arguments)...
static void parse_directives(hd_parser *p, hd_command *command) {
  command->value = parse_path(p, "a command");
  if (!hd_token_is(p->next, "."))
    hd_raise_at(p->cx, command->where,
                "'%s' is no command; a command is STAGE.DIRECTIVE(...), or starts with param, let, require, "
                "algorithm, layout, precision, engine, if or use",
                hd_syntax_print(p->cx, command->value));
  while (hd_parser_accept(p, ".")) {
    const hd_syntax *name = hd_parse_name(p, "a directive");
    hd_syntaxes arguments = hd_parse_arguments(p);
    HD_PUSH(
        p->cx, command->items,
        hd_syntax_create(p->cx, HD_SYNTAX_CALL, name->where, name->text, arguments.items, arguments.count));
  }
}

static const struct {
  const char *keyword;
  void (*parse)(hd_parser *, hd_command *);
} forms[] = {
    [HD_COMMAND_PARAM] = {"param", parse_param},
    [HD_COMMAND_LET] = {"let", parse_let},
    [HD_COMMAND_REQUIRE] = {"require", parse_require},
    [HD_COMMAND_ALGORITHM] = {"algorithm", parse_algorithm},
    [HD_COMMAND_LAYOUT] = {"layout", parse_layout},
    [HD_COMMAND_PRECISION] = {"precision", parse_precision},
    [HD_COMMAND_ENGINE] = {"engine", parse_engine},
    [HD_COMMAND_IF] = {"if", parse_if},
    [HD_COMMAND_USE] = {"use", parse_use},
    [HD_COMMAND_DIRECTIVES] = {NULL, parse_directives},
};

static hd_command *parse_command(hd_parser *p) {
  hd_command *command = HD_NEW(p->cx, hd_command);
  *command = (hd_command){.kind = HD_COMMAND_DIRECTIVES, .where = p->next->where};
  // A stage may have a keyword's name.
  for (int kind = 0; kind < HD_COUNT(forms); kind++)
    if (forms[kind].keyword && hd_token_is(p->next, forms[kind].keyword) && !hd_token_is(p->next + 1, "."))
      command->kind = (hd_command_kind)kind;
  if (forms[command->kind].keyword) p->next++;
  forms[command->kind].parse(p, command);
  return command;
}

// { command... }
static hd_commands parse_block(hd_parser *p) {
  hd_commands commands = {0};
  for (hd_parser_open_block(p); hd_parser_in_block(p); hd_parser_end_statement(p))
    HD_PUSH(p->cx, commands, parse_command(p));
  return commands;
}

typedef HD_VECTOR(hd_rule) rule_heads;

// Adds a link to each of the heads, once for each op that it may be. It has one name, whichever that is.
static rule_heads with_link(hd_context *cx, rule_heads heads, const char *name, hd_syntaxes ops) {
  rule_heads longer = {0};
  HD_EACH (op, ops)
    HD_EACH (head, heads) {
      if (longer.count == MAX_HEADS) hd_raise_at(cx, (*op)->where, "this makes over %d rules", MAX_HEADS);
      hd_rule copy = *head;
      if (ops.count > 1) copy.chain.capacity = copy.chain.count; // so that it grows apart
      HD_PUSH(cx, copy.chain, (hd_link){name, (*op)->text, (*op)->where});
      HD_PUSH(cx, longer, copy);
    }
  return longer;
}

// * | layer STRING | link [> link]..., where a link is [NAME :] NAME [or NAME]...
static rule_heads parse_subject(hd_parser *p) {
  rule_heads heads = {HD_NEW(p->cx, hd_rule), 1, 1};
  if (hd_parser_accept(p, "*")) return heads;
  if (hd_token_is(p->next, "layer") && p->next[1].kind == HD_TOKEN_STRING) {
    heads.items[0].layer = p->next[1].text;
    p->next += 2;
    return heads;
  }
  do {
    const hd_syntax *name = hd_parse_name(p, "an op's name, '*' or 'layer \"NAME\"'");
    hd_syntaxes ops = {0};
    HD_PUSH(p->cx, ops, hd_parser_accept(p, ":") ? hd_parse_name(p, "an op's name") : name);
    while (p->version > 1 && hd_parser_accept(p, "or")) HD_PUSH(p->cx, ops, hd_parse_name(p, "an op's name"));
    heads = with_link(p->cx, heads, name->text, ops);
  } while (hd_parser_accept(p, ">"));
  return heads;
}

static bool is_word(const hd_syntax *syntax, hd_syntax_kind kind, const char *text) {
  return syntax->kind == kind && strcmp(syntax->text, text) == 0;
}

static void refuse_fits(hd_context *cx, const hd_syntax *syntax) {
  if (!syntax) return;
  if (is_word(syntax, HD_SYNTAX_NAME, "fits"))
    hd_raise_at(cx, syntax->where, "'fits' can only end a rule's condition, as in 'when (A or B) and fits'");
  for (int i = 0; i < syntax->count; i++) refuse_fits(cx, syntax->items[i]);
}

// expression [and fits] | fits
static void parse_condition(hd_parser *p, hd_rule *rule) {
  const hd_syntax *whole = hd_parse_expression(p);
  bool has_more = is_word(whole, HD_SYNTAX_BINARY, "and");
  rule->says_fits = p->version > 1 && is_word(has_more ? whole->items[1] : whole, HD_SYNTAX_NAME, "fits");
  rule->condition = !rule->says_fits ? whole : has_more ? whole->items[0] : NULL;
  if (p->version > 1) refuse_fits(p->cx, rule->condition);
}

// subject [as NAME] on DEVICE, ... [when condition] block
static void parse_rule(hd_parser *p, hd_location where, hd_schedule_file *file) {
  static const char devices[] = "a device (cpu, cuda or opencl)";
  hd_rule *rule = HD_NEW(p->cx, hd_rule);
  *rule = (hd_rule){.where = where, .version = p->version};
  rule_heads heads = parse_subject(p);
  if (hd_parser_accept_below(p, "as")) rule->name = hd_parse_name(p, "a name for the rule")->text;
  if (!hd_parser_accept_below(p, "on")) hd_parser_fail(p, "'on' and a device");
  do {
    if (!hd_token_is(p->next, "cpu") && !hd_token_is(p->next, "cuda") && !hd_token_is(p->next, "opencl"))
      hd_parser_fail(p, devices);
    HD_PUSH(p->cx, rule->devices, hd_parse_name(p, devices));
  } while (hd_parser_accept(p, ","));
  if (hd_parser_accept_below(p, "when")) parse_condition(p, rule);
  rule->commands = parse_block(p);
  HD_EACH (head, heads) {
    rule->chain = head->chain;
    rule->layer = head->layer;
    HD_PUSH(p->cx, file->rules, HD_COPY(p->cx, hd_rule, rule, 1));
  }
}

// { (let NAME = expression)... return expression }
static void parse_function_body(hd_parser *p, hd_definition *function) {
  hd_parser_open_block(p);
  for (hd_parser_skip_newline(p); hd_token_is(p->next, "let") && !hd_token_is(p->next + 1, ".");
       hd_parser_end_statement(p))
    HD_PUSH(p->cx, function->commands, parse_command(p));
  if (!hd_parser_accept(p, "return")) hd_parser_fail(p, "'let' or 'return'");
  function->value = hd_parse_expression(p);
  if (hd_parser_in_block(p)) hd_parser_fail(p, "'}'");
}

static const char *const definition_keywords[] = {
    [HD_DEFINITION_DEFINE] = "define", [HD_DEFINITION_FUNCTION] = "function", [HD_DEFINITION_LET] = "let"};

// define NAME [( parameters] block | function NAME ( parameters (= expression | body) | let NAME = expression
static hd_definition *parse_definition(hd_parser *p, hd_definition_kind kind) {
  hd_definition *definition = HD_NEW(p->cx, hd_definition);
  *definition = (hd_definition){.kind = kind, .where = p->next++->where, .version = p->version};
  definition->name = hd_parse_name(p, "a name for the definition")->text;
  if (kind == HD_DEFINITION_FUNCTION && !hd_token_is(p->next, "(")) hd_parser_fail(p, "'('");
  if (kind != HD_DEFINITION_LET && hd_parser_accept(p, "(")) definition->parameters = hd_parse_parameters(p);
  if (kind == HD_DEFINITION_DEFINE) {
    definition->commands = parse_block(p);
  } else if (kind == HD_DEFINITION_LET || hd_token_is(p->next, "=")) {
    hd_parser_expect(p, "=");
    definition->value = hd_parse_expression(p);
  } else {
    parse_function_body(p, definition);
  }
  return definition;
}

// STRING import NAME [as NAME], ...
static void parse_imports(hd_parser *p, hd_schedule_file *file) {
  if (p->next->kind != HD_TOKEN_STRING) hd_parser_fail(p, "a file's name in quotes, as in \"library/gpu\"");
  const char *from = p->next++->text;
  hd_parser_expect(p, "import");
  do {
    const hd_syntax *name = hd_parse_name(p, "a name to import");
    const hd_syntax *alias = hd_parser_accept(p, "as") ? hd_parse_name(p, "a name") : name;
    HD_PUSH(p->cx, file->imports, (hd_import){name->where, from, name->text, alias->text});
  } while (hd_parser_accept(p, ","));
}

// schedule rule | definition | from imports | tuned records | version INTEGER
static void parse_item(hd_parser *p, hd_schedule_file *file) {
  const hd_token *first = p->next;
  int kind = 0;
  while (kind < HD_COUNT(definition_keywords) && !hd_token_is(first, definition_keywords[kind])) kind++;
  if (p->version == 1 &&
      (kind == HD_DEFINITION_FUNCTION || kind == HD_DEFINITION_LET || hd_token_is(first, "from")))
    hd_raise_at(p->cx, first->where, "'%s' can stand here only in a file that starts with 'version 2'",
                first->text);
  if (kind < HD_COUNT(definition_keywords))
    HD_PUSH(p->cx, file->definitions, parse_definition(p, (hd_definition_kind)kind));
  else if (hd_parser_accept(p, "schedule"))
    parse_rule(p, first->where, file);
  else if (hd_parser_accept(p, "from"))
    parse_imports(p, file);
  else if (hd_parser_accept(p, "tuned"))
    hd_parse_records(p, &file->records);
  else if (!hd_parser_accept_version(p)) // again, where files were joined
    hd_parser_fail(p, p->version == 1 ? "'schedule', 'define' or 'tuned'"
                                      : "'schedule', 'define', 'function', 'let', 'from' or 'tuned'");
}

hd_schedule_file *hd_schedule_file_parse(hd_context *cx, const hd_source *source) {
  hd_schedule_file *file = HD_NEW(cx, hd_schedule_file);
  hd_parser p = hd_parser_open_up_to(cx, source, HD_SCHEDULE_VERSION);
  for (; p.next->kind != HD_TOKEN_END; hd_parser_end_statement(&p)) parse_item(&p, file);
  return file;
}

// ---- Printing ----

static void add_command(hd_text *text, const hd_command *command);

static void add_block(hd_text *text, hd_commands commands) {
  hd_text_add(text, " {\n");
  text->indent++;
  HD_EACH (command, commands) {
    hd_text_add(text, "%*s", 2 * text->indent, "");
    add_command(text, *command);
    hd_text_add(text, "\n");
  }
  text->indent--;
  hd_text_add(text, "%*s}", 2 * text->indent, "");
}

static void add_else(hd_text *text, hd_commands commands) {
  hd_text_add(text, " else");
  if (commands.count == 1 && commands.items[0]->kind == HD_COMMAND_IF) {
    hd_text_add(text, " ");
    add_command(text, commands.items[0]);
  } else {
    add_block(text, commands);
  }
}

static void add_command(hd_text *text, const hd_command *command) {
  hd_context *cx = text->cx;
  const char *value = command->value ? hd_syntax_print(cx, command->value) : "";
  hd_syntaxes items = command->items;
  if (forms[command->kind].keyword) hd_text_add(text, "%s ", forms[command->kind].keyword);
  switch (command->kind) {
  case HD_COMMAND_PARAM:
  case HD_COMMAND_LET:
    hd_text_add(text, "%s = %s", command->name, value);
    if (command->is_range)
      hd_text_add(text, " in %s..%s", hd_syntax_print(cx, items.items[0]),
                  hd_syntax_print(cx, items.items[1]));
    else if (items.count)
      hd_text_add(text, " in {%s}", hd_syntaxes_print(cx, items));
    break;
  case HD_COMMAND_REQUIRE: hd_text_add(text, "%s", value); break;
  case HD_COMMAND_PRECISION:
  case HD_COMMAND_ENGINE:
  case HD_COMMAND_ALGORITHM:
    hd_text_add(text, "%s", command->name);
    if (items.count) hd_text_add(text, "(%s)", hd_syntaxes_print(cx, items));
    break;
  case HD_COMMAND_LAYOUT: hd_text_add(text, "%s = %s", hd_syntaxes_print(cx, items), value); break;
  case HD_COMMAND_IF:
    hd_text_add(text, "%s", value);
    add_block(text, command->then);
    if (command->otherwise.count) add_else(text, command->otherwise);
    break;
  case HD_COMMAND_USE:
    hd_text_add(text, "%s(%s)%s%s", command->name, hd_syntaxes_print(cx, items), *value ? " on " : "", value);
    break;
  case HD_COMMAND_DIRECTIVES:
    hd_text_add(text, "%s", value);
    HD_EACH (call, items) hd_text_add(text, ".%s", hd_syntax_print(cx, *call));
    break;
  }
}

static void add_rule(hd_text *text, const hd_rule *rule) {
  hd_text_add(text, "\nschedule ");
  if (rule->layer)
    hd_text_add(text, "layer %s", hd_string_print(text->cx, rule->layer));
  else if (!rule->chain.count)
    hd_text_add(text, "*");
  HD_EACH (link, rule->chain) {
    if (link != rule->chain.items) hd_text_add(text, " > ");
    if (strcmp(link->name, link->op) != 0) hd_text_add(text, "%s: ", link->name);
    hd_text_add(text, "%s", link->op);
  }
  if (rule->name) hd_text_add(text, " as %s", rule->name);
  hd_text_add(text, " on %s", hd_syntaxes_print(text->cx, rule->devices));
  if (rule->condition)
    hd_text_add(text, rule->says_fits ? " when (%s) and fits" : " when %s",
                hd_syntax_print(text->cx, rule->condition));
  else if (rule->says_fits)
    hd_text_add(text, " when fits");
  add_block(text, rule->commands);
  hd_text_add(text, "\n");
}

static void add_definition(hd_text *text, const hd_definition *definition) {
  hd_context *cx = text->cx;
  hd_text_add(text, "\n%s %s", definition_keywords[definition->kind], definition->name);
  if (definition->kind != HD_DEFINITION_LET)
    hd_text_add(text, "(%s)", hd_syntaxes_print(cx, definition->parameters));
  if (definition->kind == HD_DEFINITION_DEFINE) {
    add_block(text, definition->commands);
  } else if (!definition->commands.count) {
    hd_text_add(text, " = %s", hd_syntax_print(cx, definition->value));
  } else {
    hd_text_add(text, " {\n");
    HD_EACH (let, definition->commands)
      hd_text_add(text, "  let %s = %s\n", (*let)->name, hd_syntax_print(cx, (*let)->value));
    hd_text_add(text, "  return %s\n}", hd_syntax_print(cx, definition->value));
  }
  hd_text_add(text, "\n");
}

static void change_version(hd_text *text, int *current, int version) {
  if (*current != version) hd_text_line(text, "version %d", version);
  *current = version;
}

const char *hd_schedule_file_print(hd_context *cx, const hd_schedule_file *file) {
  hd_text text = {.cx = cx};
  int version = 0;
  HD_EACH (import, file->imports) {
    change_version(&text, &version, HD_SCHEDULE_VERSION);
    hd_text_line(&text, "from %s import %s as %s", hd_string_print(cx, import->file), import->name,
                 import->alias);
  }
  HD_EACH (definition, file->definitions) {
    change_version(&text, &version, (*definition)->version);
    add_definition(&text, *definition);
  }
  HD_EACH (rule, file->rules) {
    change_version(&text, &version, (*rule)->version);
    add_rule(&text, *rule);
  }
  HD_EACH (record, file->records) {
    change_version(&text, &version, (*record)->version);
    hd_text_add(&text, "\n");
    hd_records_print_head(&text, (*record)->device, (*record)->shapes);
    text.indent++;
    hd_record_print(&text, (*record)->key, (*record)->settings);
    text.indent--;
    hd_text_line(&text, "}");
  }
  return hd_text_string(&text);
}
