// The parser of .net files. Tokens and compile-time expressions are those of op files.
#include "compiler/import/net/network.h"
#include "compiler/ir/scalar.h"
#include "compiler/lang/parser.h"

#include <string.h>

typedef struct {
  hd_parser parser;
  hd_context *cx;
  hd_net *net;
  hd_map variables;     // from a name to its latest target
  hd_map named_weights; // of the present file
  hd_map ports;         // from "input NAME" and "output NAME"
} reading;

// ---- Types and shapes ----

static bool is_type(const hd_token *token, hd_dtype *out_type) {
  for (int type = 0; type < HD_DTYPE_COUNT; type++)
    if (hd_token_is(token, hd_dtype_name((hd_dtype)type))) return *out_type = (hd_dtype)type, true;
  return false;
}

static hd_dtype parse_type(hd_parser *p) {
  hd_dtype type;
  if (!is_type(p->next, &type)) hd_parser_fail(p, "a type, such as f32");
  p->next++;
  return type;
}

// After an item: whether another follows.
static bool list_goes_on(hd_parser *p, const char *closer) {
  if (!hd_parser_accept(p, ",") && !hd_token_is(p->next, closer))
    hd_parser_fail(p, hd_format(p->cx, "',' or '%s'", closer));
  return !hd_parser_accept(p, closer);
}

static void add_axis(hd_parser *p, hd_shape *shape, bool is_open) {
  hd_location where = p->next->where;
  if (shape->rank == HD_MAX_RANK) hd_raise_at(p->cx, where, "a tensor may have %d axes at most", HD_MAX_RANK);
  int64_t extent = is_open ? -1 : hd_syntax_integer(p->cx, hd_parse_expression(p), &(hd_bindings){0});
  if (extent < 0 && !is_open)
    hd_raise_at(p->cx, where, "an extent cannot be negative; '?' leaves an input's open");
  shape->dims[shape->rank++] = extent;
}

// TYPE '[' [(EXTENT | NAME | ?), ...] ']'
static hd_declaration parse_declaration(hd_parser *p) {
  hd_declaration declared = {.type = parse_type(p), .has_shape = true};
  hd_parser_expect(p, "[");
  for (bool more = !hd_parser_accept(p, "]"); more; more = list_goes_on(p, "]")) {
    const hd_token *token = p->next;
    bool is_open = token->kind == HD_TOKEN_NAME || hd_token_is(token, "?");
    add_axis(p, &declared.shape, is_open);
    if (token->kind == HD_TOKEN_NAME) declared.symbols[declared.shape.rank - 1] = token->text;
    p->next += is_open;
  }
  return declared;
}

// '[' [[LABEL :] EXTENT, ...] ']'
static void parse_extents(hd_parser *p, hd_shape *shape, const char **labels) {
  hd_parser_expect(p, "[");
  for (bool more = !hd_parser_accept(p, "]"); more; more = list_goes_on(p, "]")) {
    const hd_token *label = p->next;
    bool has_label = labels && label->kind == HD_TOKEN_NAME && hd_token_is(label + 1, ":");
    if (labels && shape->rank && has_label != (labels[0] != NULL))
      hd_raise_at(p->cx, label->where, "name all of the axes, or none");
    if (has_label) p->next += 2;
    add_axis(p, shape, false);
    if (has_label) labels[shape->rank - 1] = label->text;
  }
  hd_shape_check(p->cx, shape);
}

// ---- Terms ----

// weights [STRING] [TYPE] extents
static hd_net_weights *parse_weights(reading *r, const char *keyword) {
  hd_parser *p = &r->parser;
  hd_net_weights *weights = HD_NEW(r->cx, hd_net_weights);
  *weights = (hd_net_weights){
      .where = p->next++->where, .role = keyword ? keyword : "weight", .file = r->net->files.count - 1};
  if (p->next->kind == HD_TOKEN_STRING) weights->name = p->next++->text;
  weights->type = hd_token_is(p->next, "[") ? HD_F32 : parse_type(p);
  parse_extents(p, &weights->shape, weights->labels);

  hd_net_weights *earlier = weights->name ? hd_map_get(&r->named_weights, weights->name) : NULL;
  if (!earlier) {
    if (weights->name) hd_map_put(r->cx, &r->named_weights, weights->name, weights);
    HD_PUSH(r->cx, r->net->weights, weights);
    return weights;
  }
  if (earlier->type != weights->type || !hd_shape_same(&earlier->shape, &weights->shape))
    hd_raise_at(r->cx, weights->where, "line %d gives these weights another type or shape",
                earlier->where.line);
  weights->same_as = earlier;
  return weights;
}

// constant TYPE extents ( [EXPRESSION, ...] )
static hd_stored_tensor *parse_constant(hd_parser *p) {
  hd_context *cx = p->cx;
  hd_location where = p->next++->where;
  hd_stored_tensor *tensor = HD_NEW(cx, hd_stored_tensor);
  tensor->type = parse_type(p);
  parse_extents(p, &tensor->shape, NULL);
  hd_syntaxes items = hd_parse_arguments(p);
  if (items.count != hd_shape_elements(&tensor->shape))
    hd_raise_at(cx, where, "this constant needs %lld numbers, and has %d",
                (long long)hd_shape_elements(&tensor->shape), items.count);
  void *data = hd_alloc(cx, (size_t)items.count, hd_dtype_size(tensor->type));
  for (int at = 0; at < items.count; at++)
    hd_scalar_write(tensor->type, data, at, hd_net_number(cx, items.items[at], NULL, tensor->type));
  tensor->data = data;
  return tensor;
}

static bool starts_weights(const hd_token *token) {
  return hd_token_is(token, "weights") &&
         (token[1].kind == HD_TOKEN_STRING || token[1].kind == HD_TOKEN_NAME ||
          hd_token_is(token + 1, "[")) &&
         !hd_token_is(token + 1, "as");
}

static bool starts_constant(const hd_token *token) {
  hd_dtype type;
  return hd_token_is(token, "constant") && is_type(token + 1, &type);
}

static bool starts_tensor(const reading *r, const hd_token *token) {
  return starts_weights(token) || starts_constant(token) ||
         (token->kind == HD_TOKEN_NAME && hd_map_get(&r->variables, token->text));
}

static hd_net_term *parse_term(reading *r, const char *keyword);

// OP ( [[NAME =] term | NAME = EXPRESSION, ...] )
static void parse_call(reading *r, hd_net_term *call) {
  hd_parser *p = &r->parser;
  call->kind = HD_NET_CALL;
  call->op = p->next->text;
  p->next += 2;
  hd_parser_enter(p);
  hd_map keywords = {.by_text = true};
  for (bool more = !hd_parser_accept(p, ")"); more; more = list_goes_on(p, ")")) {
    const hd_token *name = p->next;
    const char *keyword = name->kind == HD_TOKEN_NAME && hd_token_is(name + 1, "=") ? name->text : NULL;
    if (keyword && hd_map_get(&keywords, keyword))
      hd_raise_at(r->cx, name->where, "'%s' is given twice", keyword);
    if (keyword) hd_map_put(r->cx, &keywords, keyword, name), p->next += 2;
    if (keyword && !starts_tensor(r, p->next)) {
      const hd_syntax *value = hd_parse_expression(p);
      HD_PUSH(r->cx, call->attributes,
              hd_syntax_create(r->cx, HD_SYNTAX_KEYWORD, name->where, keyword, &value, 1));
    } else {
      HD_PUSH(r->cx, call->operands, parse_term(r, keyword));
    }
  }
  hd_parser_leave(p);
}

// weights | constant | call | VARIABLE | NUMBER
static hd_net_term *parse_term(reading *r, const char *keyword) {
  hd_parser *p = &r->parser;
  const hd_token *token = p->next;
  hd_net_term *term = HD_NEW(r->cx, hd_net_term);
  term->where = token->where;
  term->keyword = keyword;
  if (starts_weights(token)) {
    term->kind = HD_NET_WEIGHTS;
    term->weights = parse_weights(r, keyword);
  } else if (starts_constant(token)) {
    term->kind = HD_NET_CONSTANT;
    term->constant = parse_constant(p);
  } else if (token->kind != HD_TOKEN_NAME) {
    term->kind = HD_NET_NUMBER;
    term->number = hd_parse_expression(p);
  } else if (hd_token_is(token + 1, "(")) {
    parse_call(r, term);
  } else {
    const hd_net_target *target = hd_map_get(&r->variables, token->text);
    if (!target) hd_raise_at(r->cx, token->where, "no earlier line defines '%s'", token->text);
    term->kind = HD_NET_VARIABLE;
    term->variable = target->variable;
    term->declared = &target->declared;
    p->next++;
  }
  return term;
}

// ---- Statements ----

static void claim_port(reading *r, hd_location where, const char *kind, const char *name) {
  const char *key = hd_format(r->cx, "%s %s", kind, name);
  if (hd_map_get(&r->ports, key)) hd_raise_at(r->cx, where, "there are two %ss called '%s'", kind, name);
  hd_map_put(r->cx, &r->ports, key, key);
}

// output VARIABLE | output STRING = term
static hd_net_statement parse_output(reading *r) {
  hd_parser *p = &r->parser;
  const hd_token *name = ++p->next;
  if (name->kind == HD_TOKEN_STRING) p->next++, hd_parser_expect(p, "=");
  hd_net_statement statement = {HD_NET_OUTPUT, name->text, .value = parse_term(r, NULL)};
  const hd_net_term *value = statement.value;
  if (name->kind != HD_TOKEN_STRING && value->kind != HD_NET_VARIABLE)
    hd_raise_at(r->cx, name->where, "this output needs a name: output \"NAME\" = ...");
  claim_port(r, name->where, "output", name->text);
  hd_declaration declared = value->kind == HD_NET_VARIABLE ? *value->declared : (hd_declaration){0};
  if (value->kind == HD_NET_WEIGHTS) declared.type = value->weights->type;
  if (value->kind == HD_NET_CONSTANT) declared.type = value->constant->type;
  declared.name = name->text;
  HD_PUSH(r->cx, r->net->model.outputs, declared);
  return statement;
}

// input [STRING]
static void parse_input(reading *r, hd_net_statement *statement) {
  hd_parser *p = &r->parser;
  hd_net_target *target = statement->targets.items;
  if (statement->targets.count > 1 || !target->declared.has_shape)
    hd_raise_at(r->cx, target->where,
                "an input needs a type and a shape, as in x: f32[batch, 3, 224, 224] = input");
  statement->kind = HD_NET_INPUT;
  if ((++p->next)->kind == HD_TOKEN_STRING) statement->name = p->next++->text;
  claim_port(r, target->where, "input", statement->name);
  HD_PUSH(r->cx, r->net->model.inputs, target->declared);
  r->net->model.inputs.items[r->net->model.inputs.count - 1].name = statement->name;
}

// NAME [: declaration], ... = (input | term [as STRING])
static hd_net_statement parse_definition(reading *r) {
  hd_parser *p = &r->parser;
  hd_net_statement statement = {.kind = HD_NET_LAYER, .name = p->next->text};
  do {
    const hd_syntax *name = hd_parse_name(p, "a name");
    hd_net_target target = {.where = name->where, .variable = r->net->variable_count++};
    if (hd_parser_accept(p, ":")) target.declared = parse_declaration(p);
    target.declared.name = name->text;
    HD_PUSH(r->cx, statement.targets, target);
  } while (hd_parser_accept(p, ","));
  hd_parser_expect(p, "=");
  bool is_declared = statement.targets.items[0].declared.has_shape;
  if (hd_token_is(p->next, "input") && (is_declared || !hd_map_get(&r->variables, "input"))) {
    parse_input(r, &statement);
  } else {
    statement.value = parse_term(r, NULL);
    if (hd_parser_accept(p, "as")) {
      if (p->next->kind != HD_TOKEN_STRING) hd_parser_fail(p, "the layer's name in quotes");
      statement.name = p->next++->text;
    }
  }
  HD_EACH (target, statement.targets) hd_map_put(r->cx, &r->variables, target->declared.name, target);
  return statement;
}

// weights STRING | output | definition
static void parse_statement(reading *r) {
  hd_parser *p = &r->parser;
  hd_net *net = r->net;
  const hd_token *first = p->next;
  if (hd_token_is(first, "weights") && first[1].kind == HD_TOKEN_STRING) {
    HD_PUSH(r->cx, net->files, (hd_net_file){first[1].text, first[1].where});
    r->named_weights = (hd_map){.by_text = true};
    p->next += 2;
    return;
  }
  int known = net->weights.count;
  bool is_output = hd_token_is(first, "output") && first[1].kind != HD_TOKEN_SYMBOL;
  hd_net_statement statement = is_output ? parse_output(r) : parse_definition(r);
  for (int at = known; at < net->weights.count; at++) net->weights.items[at]->layer = statement.name;
  HD_PUSH(r->cx, net->statements, statement);
}

hd_source_model *hd_net_parse(hd_context *cx, hd_model_source *source) {
  if (memchr(source->bytes, '\0', source->size))
    hd_raise(cx, HD_INVALID, "%s: a .net file is UTF-8 text, and this is not", source->path);
  hd_net *net = HD_NEW(cx, hd_net);
  net->model.specialise = hd_net_build;
  reading r = {hd_parser_open(cx, &(hd_source){source->path, source->bytes}),
               cx,
               net,
               .variables.by_text = true,
               .named_weights.by_text = true,
               .ports.by_text = true};
  hd_parser *p = &r.parser;
  for (hd_parser_skip_newline(p); p->next->kind != HD_TOKEN_END; hd_parser_skip_newline(p)) {
    parse_statement(&r);
    hd_check_node_count(cx, (size_t)net->statements.count);
    if (p->next->kind != HD_TOKEN_NEWLINE && p->next->kind != HD_TOKEN_END)
      hd_parser_fail(p, "the end of the line");
  }
  if (!net->model.outputs.count)
    hd_raise_at(cx, p->next->where, "the network has no output; end it with: output NAME");
  hd_net_read_weights(cx, net, source);
  return &net->model;
}
