#include "compiler/graph/graph.h"

#include "compiler/base/text.h"
#include "compiler/graph/counts.h"
#include "compiler/graph/flow.h"
#include "compiler/graph/formulas.h"
#include "compiler/graph/rounding.h"
#include "compiler/ir/interpret.h"
#include "compiler/ir/sizes.h"
#include "compiler/lang/library.h"
#include "runtime/plan.h"

// Far above any machine's memory, and far enough below 2^63 that sizes in bytes and their sums cannot
// overflow.
#define MAX_ELEMENTS (INT64_C(1) << 44)

static void check_rank(hd_context *cx, int rank) {
  if (rank < 0 || rank > HD_MAX_RANK)
    hd_raise(cx, HD_UNSUPPORTED, "a tensor has %d axes, and the most supported is %d", rank, HD_MAX_RANK);
}

static hd_shape checked_shape(hd_context *cx, const int64_t *extents, int rank) {
  check_rank(cx, rank);
  hd_shape shape = {.rank = rank};
  int64_t elements = 1;
  for (int axis = 0; axis < rank; axis++) {
    shape.dims[axis] = extents[axis];
    int64_t extent = hd_capacity(cx, extents[axis]);
    if (extent < 0)
      hd_raise(cx, HD_INVALID, "the shape %s has a negative size", hd_sizes_text(cx, extents, rank));
    if (extent && (__builtin_mul_overflow(elements, extent, &elements) || elements > MAX_ELEMENTS))
      hd_raise(cx, HD_UNSUPPORTED, "the shape %s is too large: a tensor has at most 2^44 elements",
               hd_sizes_text(cx, extents, rank));
  }
  return shape;
}

int64_t hd_value_capacity(const hd_value *value) {
  return hd_domain_points(&value->func->axes);
}

size_t hd_dense_bytes(hd_dtype type, const hd_shape *shape) {
  return (size_t)hd_shape_elements(shape) * hd_dtype_size(type);
}

static hd_value *create_value(hd_context *cx, hd_func_kind kind, hd_dtype type, const int64_t *extents,
                              int rank) {
  hd_value *value = HD_NEW(cx, hd_value);
  *value = (hd_value){
      .type = type, .shape = checked_shape(cx, extents, rank), .is_constant = kind == HD_FUNC_DATA};
  value->func = hd_func_create(cx, kind, value->is_constant ? "constant" : "tensor", type,
                               hd_domain_create(cx, "i", extents, rank));
  return value;
}

void hd_check_node_count(hd_context *cx, size_t count) {
  if (count > HD_MAX_NODES)
    hd_raise(cx, HD_UNSUPPORTED, "the model has more than %d nodes, which is the limit", HD_MAX_NODES);
}

const char *hd_node_subject(hd_context *cx, const hd_node *node) {
  return hd_format(cx, "layer '%s' (%s)", node->name ? node->name : "", hd_op_name(node->op));
}

hd_graph *hd_graph_create(hd_context *cx, const hd_library *library) {
  hd_graph *graph = HD_NEW(cx, hd_graph);
  graph->library = library;
  return graph;
}

hd_value *hd_graph_input(hd_context *cx, hd_graph *graph, const char *name, hd_dtype type,
                         const hd_shape *shape) {
  hd_value *value = create_value(cx, HD_FUNC_INPUT, type, shape->dims, shape->rank);
  value->name = name;
  HD_PUSH(cx, graph->inputs, (hd_port){name, value});
  return value;
}

void hd_graph_output(hd_context *cx, hd_graph *graph, const char *name, hd_value *value) {
  HD_PUSH(cx, graph->outputs, (hd_port){name, value});
}

hd_value *hd_value_constant(hd_context *cx, hd_dtype type, const hd_shape *shape, const void *data) {
  hd_need_fixed_sizes(cx, shape->dims, shape->rank, "a table is worked out ahead for a shape");
  hd_value *value = create_value(cx, HD_FUNC_DATA, type, shape->dims, shape->rank);
  value->func->data = data;
  return value;
}

// The func changes in place, so that constants which were defined in terms of it gain too.
const void *hd_value_data(hd_context *cx, hd_value *value) {
  HD_ASSERT(cx, value->is_constant);
  hd_func *func = value->func;
  size_t count = (size_t)hd_shape_elements(&value->shape), size = hd_dtype_size(value->type);
  if (func->kind == HD_FUNC_DATA) // it may lie anywhere in a file
    return (uintptr_t)func->data % size ? hd_copy(cx, func->data, count, size) : func->data;
  void *data = hd_alloc(cx, count, size);
  hd_interpret_constant(cx, func, data);
  *func = (hd_func){HD_FUNC_DATA, func->name, func->type, func->axes, .data = data, .where = func->where};
  return data;
}

bool hd_is_constant_func(hd_context *cx, hd_func *func) {
  hd_funcs sources = {0};
  hd_func_order(cx, func, &(hd_map){0}, &sources);
  HD_EACH (source, sources)
    if (hd_func_needs_run(*source)) return false;
  return true;
}

static void check_limit(hd_context *cx, const hd_limit *limit) {
  hd_domain none = {0};
  hd_func *any = hd_func_create(cx, HD_FUNC_REDUCE, "fault", HD_U64, none);
  any->steps = hd_domain_renew(cx, &limit->faults->axes);
  any->combiner = HD_MAX;
  any->body = hd_cast(cx, HD_U64, hd_call(cx, limit->faults, any->steps.vars));
  int64_t fault;
  hd_interpret_constant(cx, any, &fault);
  if (fault) hd_check(cx, hd_fault_status(limit->message, fault));
}

static hd_value *folded_value(hd_context *cx, hd_func *func) {
  hd_value *value = HD_NEW(cx, hd_value);
  *value = (hd_value){.type = func->type,
                      .shape = checked_shape(cx, func->axes.extents, func->axes.count),
                      .func = func,
                      .is_constant = true};
  return value;
}

hd_values hd_graph_apply(hd_context *cx, hd_graph *graph, const char *layer, const char *op,
                         hd_value *const *inputs, int input_count, const hd_bindings *attributes) {
  const hd_op *found = hd_library_find(graph->library, op);
  if (!found) hd_raise(cx, HD_UNSUPPORTED, "there is no op called '%s'", op);
  return hd_graph_apply_op(cx, graph, layer, found, inputs, input_count, attributes);
}

hd_values hd_graph_apply_op(hd_context *cx, hd_graph *graph, const char *layer, const hd_op *op,
                            hd_value *const *inputs, int input_count, const hd_bindings *attributes) {
  hd_check_node_count(cx, (size_t)++graph->applied);
  hd_node *node = HD_NEW(cx, hd_node);
  *node = (hd_node){.name = layer, .op = op, .block = graph->block};
  hd_func **funcs = HD_ARRAY(cx, hd_func *, input_count);
  bool is_constant = true;
  for (int i = 0; i < input_count; i++) {
    HD_ASSERT(cx, !inputs[i]->host_step);
    HD_PUSH(cx, node->inputs, inputs[i]);
    funcs[i] = inputs[i]->func;
    is_constant &= inputs[i]->is_constant;
  }
  for (int i = 0; attributes && i < attributes->count; i++) {
    hd_constant value = attributes->items[i].value;
    HD_PUSH(cx, node->attributes, attributes->items[i]);
    is_constant &= value.kind != HD_INTEGERS || !hd_any_is_live(cx, value.integers, value.count);
  }
  node->definition =
      hd_instantiate(cx, graph->library, node->op, funcs, input_count, &node->attributes, NULL);
  HD_EACH (limit, node->definition->limits)
    if (hd_is_constant_func(cx, limit->faults)) check_limit(cx, limit);

  hd_values results = {0};
  HD_EACH (output, node->definition->outputs) {
    hd_func *func = output->func;
    hd_value *value = is_constant ? folded_value(cx, hd_rounded_constant(cx, node->definition, func))
                                  : create_value(cx, HD_FUNC_INPUT, func->type,
                                                 hd_domain_sizes(cx, &func->axes), func->axes.count);
    value->producer = is_constant ? NULL : node;
    HD_PUSH(cx, node->outputs, value);
    HD_PUSH(cx, results, is_constant ? value : hd_with_formulas(cx, value, func));
  }
  HD_PUSH(cx, *(is_constant ? &graph->folded : &graph->nodes), node);
  return results;
}

hd_value *hd_graph_copy(hd_context *cx, hd_graph *graph, const char *layer, hd_value *value) {
  const hd_op *op = hd_op_for_role(graph->library, HD_ROLE_COPY);
  return hd_graph_apply_op(cx, graph, layer, op, &value, 1, NULL).items[0];
}

hd_value *hd_graph_convert(hd_context *cx, hd_graph *graph, const char *layer, hd_value *value,
                           hd_dtype type) {
  const hd_op *op = hd_op_for_role(graph->library, HD_ROLE_CONVERT);
  hd_bindings to = {0};
  HD_PUSH(cx, to, (hd_binding){"to", hd_constant_word(cx, hd_dtype_name(type))});
  return hd_graph_apply_op(cx, graph, layer, op, &value, 1, &to).items[0];
}

void hd_graph_prune(hd_context *cx, hd_graph *graph) {
  hd_map needed = {0};
  HD_EACH (output, graph->outputs)
    if (output->value->producer) hd_map_put(cx, &needed, output->value->producer, graph);
  do {
    for (int i = graph->nodes.count; i-- > 0;) {
      hd_counts_add_needs(cx, graph->nodes.items[i], &needed);
      if (!hd_map_get(&needed, graph->nodes.items[i])) continue;
      HD_EACH (input, graph->nodes.items[i]->inputs)
        if ((*input)->producer) hd_map_put(cx, &needed, (*input)->producer, graph);
    }
  } while (hd_flow_add_needs(cx, graph, &needed));
  int kept = 0;
  HD_EACH (node, graph->nodes)
    if (hd_map_get(&needed, *node)) graph->nodes.items[kept++] = *node;
  graph->nodes.count = kept;
}
