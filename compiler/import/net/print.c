// Prints a graph as a .net file. Small constants stand in the text, and the others are weights.
#include "compiler/ir/print.h"
#include "compiler/base/text.h"
#include "compiler/graph/flow.h"
#include "compiler/import/net/network.h"
#include "compiler/ir/sizes.h"
#include "compiler/lang/parser.h"

#include <string.h>

// Integers get more room, since random ones would not serve as indices.
enum { MOST_REALS = 4, MOST_INTEGERS = 64 };

typedef struct {
  hd_context *cx;
  hd_map labels; // from values
  int tensor_count;
  hd_values weights;
} printer;

static const char *quoted(hd_context *cx, const char *name) {
  return hd_string_print(cx, name ? name : "");
}

// `labels` may be NULL.
static const char *type_and_shape(hd_context *cx, const hd_value *value, const char *const *labels) {
  hd_text axes = {.cx = cx};
  for (int axis = 0; axis < value->shape.rank; axis++)
    hd_text_item(&axes, hd_format(cx, "%s%s%s", labels ? labels[axis] : "", labels ? ": " : "",
                                  hd_size_text(cx, value->shape.dims[axis])));
  return hd_format(cx, "%s[%s]", hd_dtype_name(value->type), hd_text_string(&axes));
}

static bool is_weights(const hd_value *value) {
  return value->is_constant &&
         hd_shape_elements(&value->shape) > (hd_is_float(value->type) ? MOST_REALS : MOST_INTEGERS);
}

static const char *number_text(hd_context *cx, hd_dtype type, hd_scalar number) {
  if (hd_is_float(type)) return hd_format_real(cx, number.real, type != HD_F64);
  if (number.integer == INT64_MIN) return "-9223372036854775807 - 1";
  return hd_format(cx, "%lld", (long long)number.integer);
}

static const char *constant_text(hd_context *cx, hd_value *value) {
  hd_text numbers = {.cx = cx};
  for (int64_t at = 0; at < hd_shape_elements(&value->shape); at++)
    hd_text_item(&numbers,
                 number_text(cx, value->type, hd_scalar_read(value->type, hd_value_data(cx, value), at)));
  return hd_format(cx, "constant %s(%s)", type_and_shape(cx, value, NULL), hd_text_string(&numbers));
}

static const char *label_of(printer *p, hd_value *value) {
  if (value->variable) value = value->variable;
  if (!hd_map_get(&p->labels, value)) {
    hd_map_put(p->cx, &p->labels, value,
               value->is_constant ? hd_format(p->cx, "w%d", p->weights.count)
                                  : hd_format(p->cx, "v%d", p->tensor_count++));
    if (value->is_constant) HD_PUSH(p->cx, p->weights, value);
  }
  return hd_map_get(&p->labels, value);
}

static const char *term_text(printer *p, hd_value *value, const char *const *labels) {
  if (is_weights(value))
    return hd_format(p->cx, "weights \"%s\" %s", label_of(p, value), type_and_shape(p->cx, value, labels));
  return value->is_constant ? constant_text(p->cx, value) : label_of(p, value);
}

static const char *node_text(printer *p, const hd_node *node) {
  hd_context *cx = p->cx;
  const char *op = hd_op_name(node->op), *labels[HD_MAX_RANK];
  hd_text results = {.cx = cx}, arguments = {.cx = cx};
  HD_EACH (output, node->outputs)
    hd_text_item(&results, hd_format(cx, "%s: %s", label_of(p, *output), type_and_shape(cx, *output, NULL)));
  for (int at = 0; at < node->inputs.count; at++) {
    hd_value *input = node->inputs.items[at];
    bool is_filter = at == 1 && hd_net_filter_axes(op, &node->attributes, input->shape.rank, labels);
    hd_text_item(&arguments, term_text(p, input, is_filter ? labels : NULL));
  }
  HD_EACH (attribute, node->attributes)
    hd_text_item(&arguments,
                 hd_format(cx, "%s = %s", attribute->name, hd_constant_print(cx, attribute->value)));
  return hd_format(cx, "%s = %s(%s) as %s", hd_text_string(&results), op, hd_text_string(&arguments),
                   quoted(cx, node->name));
}

static const char *operand_text(printer *p, hd_value *operand) {
  if (operand->variable) return label_of(p, operand);
  if (!operand->is_constant) return hd_print_expr(p->cx, hd_flow_formula(p->cx, operand));
  return number_text(p->cx, operand->type, hd_scalar_read(operand->type, hd_value_data(p->cx, operand), 0));
}

// A .net file has no steps, so these lines keep it from reading back.
static void add_steps_before(printer *p, const hd_graph *graph, int block, int *next, hd_text *text) {
  static const char *const words[] = {"if", "else", "loop", "end"};
  for (; *next < graph->steps.count && graph->steps.items[*next].block < block; ++*next) {
    const hd_flow_step *step = &graph->steps.items[*next];
    bool opens = step->kind == HD_STEP_IF || step->kind == HD_STEP_LOOP;
    if (step->kind == HD_STEP_ELSE || step->kind == HD_STEP_END) text->indent--;
    hd_text line = {.cx = p->cx};
    hd_text_add(&line, "%s", words[step->kind]);
    if (step->trips) hd_text_add(&line, " %s times", operand_text(p, step->trips));
    hd_value *condition = step->condition;
    if (condition && !(condition->is_constant && *(const int64_t *)hd_value_data(p->cx, condition)))
      hd_text_add(&line, "%s %s",
                  step->kind == HD_STEP_IF ? ""
                  : opens                  ? " if"
                                           : ", and go on if",
                  operand_text(p, condition));
    if (opens) hd_text_add(&line, " as %s", quoted(p->cx, step->name));
    hd_text_line(text, "%s", hd_text_string(&line));
    if (step->kind != HD_STEP_END) text->indent++;
  }
}

// A .net file cannot state these, so they are comments.
static void add_sizes(hd_context *cx, hd_text *text) {
  const hd_sizes *sizes = hd_sizes_of(cx);
  HD_EACH (variable, sizes->variables)
    hd_text_line(text, "# %s is from %lld to %lld", (*variable)->var->name, (long long)(*variable)->var->lo,
                 (long long)(*variable)->var->hi);
  HD_EACH (condition, sizes->conditions)
    hd_text_line(text, "# provided that %s", hd_string_print(cx, hd_print_expr(cx, condition->test)));
}

static const char *graph_text(printer *p, const hd_graph *graph, const char *layer,
                              const char *weights_name) {
  hd_context *cx = p->cx;
  hd_text whole = {.cx = cx}, chosen = {.cx = cx};
  hd_text_line(&whole, "version 1");
  if (weights_name) hd_text_line(&whole, "weights %s", quoted(cx, weights_name));
  add_sizes(cx, &whole);
  HD_EACH (input, graph->inputs)
    hd_text_line(&whole, "%s: %s = input %s", label_of(p, input->value),
                 type_and_shape(cx, input->value, NULL), quoted(cx, input->name));
  int step = 0;
  HD_EACH (node, graph->nodes) {
    add_steps_before(p, graph, (*node)->block, &step, &whole);
    hd_text_line(layer && (*node)->name && strcmp((*node)->name, layer) == 0 ? &chosen : &whole, "%s",
                 node_text(p, *node));
  }
  add_steps_before(p, graph, graph->block, &step, &whole);
  // A first stage alone must not read back as if it were the model.
  HD_EACH (output, graph->outputs)
    hd_text_line(&whole, "%soutput %s = %s", graph->dynamic_cause ? "# " : "", quoted(cx, output->name),
                 term_text(p, output->value, NULL));
  return hd_text_string(layer ? &chosen : &whole);
}

const char *hd_net_print(hd_context *cx, const hd_graph *graph, const char *layer) {
  return graph_text(&(printer){.cx = cx}, graph, layer, NULL);
}

hd_net_files hd_net_save(hd_context *cx, const hd_graph *graph, const char *weights_name) {
  if (graph->dynamic_cause)
    hd_raise(cx, HD_UNSUPPORTED, "a .net file holds one static graph, and %s", graph->dynamic_cause);
  if (graph->steps.count)
    hd_raise(cx, HD_UNSUPPORTED, "a .net file holds one static graph, and '%s' is a branch or a loop",
             graph->steps.items[0].name);
  if (hd_sizes_of(cx)->variables.count)
    hd_raise(cx, HD_UNSUPPORTED, "a .net file holds one static graph, and the size '%s' varies",
             hd_sizes_of(cx)->variables.items[0]->var->name);
  printer p = {.cx = cx};
  hd_net_files files = {.text = graph_text(&p, graph, NULL, weights_name)};
  hd_stored_tensors tensors = {0};
  HD_EACH (value, p.weights)
    HD_PUSH(cx, tensors,
            (hd_stored_tensor){hd_map_get(&p.labels, *value), (*value)->type, (*value)->shape,
                               hd_value_data(cx, *value)});
  files.weights = hd_safetensors_encode(cx, tensors, &files.weights_size);
  return files;
}
