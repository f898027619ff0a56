// Makes the graph of a .net file for given inputs.
#include "compiler/import/net/call.h"
#include "compiler/import/random_weights.h"

#include <string.h>

typedef struct {
  hd_context *cx;
  const hd_net *net;
  hd_layer layer;
  hd_net_operand *variables;
  hd_bindings symbols; // the extents of the inputs' named axes
  hd_map weights;      // their values
} builder;

hd_scalar hd_net_number(hd_context *cx, const hd_syntax *syntax, const hd_bindings *bindings, hd_dtype type) {
  hd_constant value = hd_syntax_evaluate(cx, syntax, bindings ? bindings : &(hd_bindings){0});
  if (value.kind == HD_WORD || value.is_list) hd_raise_at(cx, syntax->where, "expected a tensor or a number");
  if (value.kind == HD_REALS && hd_is_float(type))
    return hd_scalar_cast(type, HD_F64, (hd_scalar){.real = value.reals[0]});
  if (value.kind == HD_INTEGERS) {
    hd_need_fixed_sizes(cx, value.integers, 1, "a size is used as a number of a narrow type");
    hd_scalar number = hd_scalar_cast(type, HD_I64, (hd_scalar){.integer = value.integers[0]});
    if (hd_is_float(type) || number.integer == value.integers[0]) return number;
  }
  hd_raise_at(cx, syntax->where, "%s cannot hold this number", hd_dtype_name(type));
}

// ---- Weights ----

static hd_spread spread_of(const hd_net_weights *weights, bool is_factor) {
  int64_t outputs = 0;
  for (int axis = 0; axis < weights->shape.rank; axis++)
    if (weights->labels[axis] && strcmp(weights->labels[axis], "out") == 0)
      outputs = weights->shape.dims[axis];
  if (outputs && weights->shape.rank > 1)
    return hd_spread_for_sum(hd_shape_elements(&weights->shape) / outputs);
  if (strcmp(weights->role, "variance") == 0) return HD_SPREAD_VARIANCE;
  return is_factor || strcmp(weights->role, "scale") == 0 ? HD_SPREAD_FACTOR : HD_SPREAD_OFFSET;
}

static hd_value *build_weights(builder *b, const hd_net_weights *weights, bool is_factor) {
  if (weights->same_as) weights = weights->same_as;
  hd_value *value = hd_map_get(&b->weights, weights);
  if (value) return value;
  value = b->net->model.has_random_weights
              ? hd_random_weights(b->cx, &weights->shape, spread_of(weights, is_factor), b->weights.count)
              : hd_value_constant(b->cx, weights->stored.type, &weights->shape, weights->stored.data);
  value = hd_layer_cast(&b->layer, value, weights->type);
  hd_map_put(b->cx, &b->weights, weights, value);
  return value;
}

// ---- Terms ----

static hd_values build_call(builder *b, const hd_net_term *term);

static hd_value *build_number(builder *b, const hd_syntax *syntax, hd_dtype type) {
  hd_constant value = hd_syntax_evaluate(b->cx, syntax, &b->symbols);
  bool is_live = value.kind == HD_INTEGERS && !value.is_list && hd_is_live(b->cx, value.integers[0]);
  if (is_live && (hd_is_float(type) || type == HD_I32 || type == HD_I64))
    return hd_layer_cast(&b->layer, hd_layer_integers(&b->layer, &(hd_shape){0}, value.integers), type);
  void *data = hd_alloc(b->cx, 1, hd_dtype_size(type));
  hd_scalar_write(type, data, 0, hd_net_number(b->cx, syntax, &b->symbols, type));
  return hd_value_constant(b->cx, type, &(hd_shape){0}, data);
}

// A bare number takes `type`. Random weights that are a factor stay near 1.
static hd_net_operand build_term(builder *b, const hd_net_term *term, hd_dtype type, bool is_factor) {
  hd_net_operand operand = {0};
  switch (term->kind) {
  case HD_NET_VARIABLE: operand = b->variables[term->variable]; break;
  case HD_NET_WEIGHTS:
    operand = (hd_net_operand){.value = build_weights(b, term->weights, is_factor), .weights = term->weights};
    break;
  case HD_NET_CONSTANT:
    operand.value =
        hd_value_constant(b->cx, term->constant->type, &term->constant->shape, term->constant->data);
    break;
  case HD_NET_NUMBER: operand.value = build_number(b, term->number, type); break;
  case HD_NET_CALL: operand.value = build_call(b, term).items[0]; break;
  }
  operand.keyword = term->keyword;
  return operand;
}

static hd_values build_call(builder *b, const hd_net_term *term) {
  hd_context *cx = b->cx;
  hd_net_call call = {cx, &b->layer, term->op, .operands.count = term->operands.count};
  call.operands.items = HD_ARRAY(cx, hd_net_operand, term->operands.count);
  bool scales = strcmp(term->op, "scale_channels") == 0 || strstr(term->op, "_norm");
  hd_dtype type = HD_F32; // of the last tensor that is no condition
  for (int pass = 0; pass < 2; pass++)
    for (int at = 0; at < term->operands.count; at++) {
      if ((term->operands.items[at]->kind == HD_NET_NUMBER) != pass) continue;
      call.operands.items[at] = build_term(b, term->operands.items[at], type, scales && at == 1);
      if (call.operands.items[at].value->type != HD_BOOL) type = call.operands.items[at].value->type;
    }
  HD_EACH (attribute, term->attributes)
    HD_PUSH(cx, call.attributes,
            (hd_binding){(*attribute)->text, hd_syntax_evaluate(cx, (*attribute)->items[0], &b->symbols)});
  return hd_net_apply(&call);
}

// ---- Statements ----

// Checks a value against what is written of it. An axis's name takes its extent at first sight.
static void assign(builder *b, const hd_net_target *target, hd_net_operand operand) {
  const hd_declaration *declared = &target->declared;
  const hd_value *value = operand.value;
  b->variables[target->variable] = operand;
  if (!declared->has_shape) return;
  hd_shape expected = declared->shape;
  for (int axis = 0; axis < expected.rank && axis < value->shape.rank; axis++) {
    const char *symbol = declared->symbols[axis];
    const hd_constant *known = symbol ? hd_bindings_find(&b->symbols, symbol) : NULL;
    if (expected.dims[axis] < 0) expected.dims[axis] = known ? known->integers[0] : value->shape.dims[axis];
    if (symbol && !known)
      HD_PUSH(b->cx, b->symbols, hd_layer_integer(&b->layer, symbol, expected.dims[axis]));
  }
  if (value->type != declared->type || !hd_shape_require_same(b->cx, &expected, &value->shape))
    hd_raise(b->cx, HD_INVALID, "'%s' is %s%s, and is declared as %s%s", declared->name,
             hd_dtype_name(value->type), hd_shape_text(b->cx, &value->shape), hd_dtype_name(declared->type),
             hd_shape_text(b->cx, &expected));
}

static void build_layer(builder *b, const hd_net_statement *statement) {
  const hd_net_target *targets = statement->targets.items;
  if (statement->targets.count == 1) {
    assign(b, targets, build_term(b, statement->value, targets->declared.type, false));
    return;
  }
  hd_values results =
      statement->value->kind == HD_NET_CALL ? build_call(b, statement->value) : (hd_values){.count = 1};
  if (results.count != statement->targets.count)
    hd_raise(b->cx, HD_INVALID, "there are %d names for %d result%s", statement->targets.count, results.count,
             results.count == 1 ? "" : "s");
  for (int at = 0; at < results.count; at++)
    assign(b, &targets[at], (hd_net_operand){.value = results.items[at]});
}

hd_graph *hd_net_build(hd_context *cx, const hd_source_model *model, const hd_library *library,
                       hd_given_input *inputs) {
  const hd_net *net = (const hd_net *)model;
  hd_graph *graph = hd_graph_create(cx, library);
  builder b = {cx, net, {cx, graph, NULL}, .variables = HD_ARRAY(cx, hd_net_operand, net->variable_count)};
  HD_EACH (statement, net->statements) {
    int line = statement->value ? statement->value->where.line : statement->targets.items[0].where.line;
    hd_subject_push(cx, hd_format(cx, "layer '%s' (line %d)", statement->name, line));
    b.layer.name = statement->name;
    switch (statement->kind) {
    case HD_NET_INPUT:
      assign(&b, statement->targets.items,
             (hd_net_operand){.value =
                                  hd_graph_input(cx, graph, statement->name, inputs->type, &inputs->shape)});
      inputs++;
      break;
    case HD_NET_LAYER: build_layer(&b, statement); break;
    case HD_NET_OUTPUT:
      hd_graph_output(cx, graph, statement->name, build_term(&b, statement->value, HD_F32, false).value);
      break;
    }
    hd_subject_pop(cx);
  }
  return graph;
}
