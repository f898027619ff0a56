// slice(dense(layer_norm(x)))  =>  dense(layer_norm(slice(x)))
//
// A transformer that classifies reads one token of its last layer, whose other rows need not be computed.
#include "compiler/graph/network.h"
#include "compiler/lang/op_file.h"

// A run along one axis of a value.
typedef struct {
  int axis; // -1 for the whole value
  int64_t start, count;
} part;

static const part whole = {.axis = -1};

static int64_t attribute(const hd_node *node, const char *name, int axis) {
  const hd_constant *value = hd_bindings_find(&node->definition->bindings, name);
  return value->integers[value->count > 1 ? axis : 0];
}

static hd_binding list(hd_context *cx, const char *name, const int64_t *values, int count) {
  return (hd_binding){name, hd_constant_integers(cx, HD_COPY(cx, int64_t, values, count), count)};
}

// ---- What is read of each value ----

// What a slice takes of its input, if it shortens one axis and leaves no gaps.
static part sliced_part(const hd_node *node) {
  part taken = whole;
  if (!hd_applies_built_in(node, "slice")) return whole;
  const hd_shape *from = &node->inputs.items[0]->shape, *to = &node->outputs.items[0]->shape;
  for (int axis = 0; axis < from->rank; axis++) {
    if (attribute(node, "step", axis) != 1 || !to->dims[axis]) return whole;
    if (to->dims[axis] == from->dims[axis]) continue;
    if (taken.axis >= 0) return whole;
    taken = (part){axis, attribute(node, "start", axis), to->dims[axis]};
  }
  return taken;
}

// The leading axes along which the node treats each row of its first input alike.
static int row_axes(const hd_node *node) {
  if (hd_applies_built_in(node, "dense")) return node->inputs.items[0]->shape.rank - 1;
  if (!hd_applies_built_in(node, "layer_norm") && !hd_applies_built_in(node, "rms_norm")) return 0;
  return (int)attribute(node, "axis", 0);
}

// The axis must begin where one of the input's does, and be that one or the outer part of it.
static part before_reshape(const hd_shape *from, const hd_shape *to, part wanted) {
  int64_t outer = 1;
  for (int axis = 0; axis < wanted.axis; axis++) outer *= to->dims[axis];
  for (int axis = 0; axis < from->rank && from->dims[axis]; axis++) {
    int64_t inner = from->dims[axis] / to->dims[wanted.axis];
    if (outer == 1 && from->dims[axis] % to->dims[wanted.axis] == 0)
      return (part){axis, wanted.start * inner, wanted.count * inner};
    if (outer % from->dims[axis]) break;
    outer /= from->dims[axis];
  }
  return whole;
}

// The part of an input from which the node computes `wanted` of its result. If that is the whole of every
// input, the node cannot compute a part alone.
static part needed_of(const hd_node *node, int input, part wanted) {
  const hd_shape *from = &node->inputs.items[input]->shape, *to = &node->outputs.items[0]->shape;
  if (wanted.axis < 0) return whole;
  if (hd_applies_built_in(node, "reshape")) return before_reshape(from, to, wanted);
  if (hd_applies_built_in(node, "transpose"))
    return (part){(int)attribute(node, "order", wanted.axis), wanted.start, wanted.count};
  if (!node->op->formula) return input == 0 && wanted.axis < row_axes(node) ? wanted : whole;
  wanted.axis -= to->rank - from->rank;
  return wanted.axis >= 0 && from->dims[wanted.axis] > 1 ? wanted : whole;
}

static part wanted_of(const hd_map *wanted, const hd_node *node) {
  const part *known = hd_map_get(wanted, node->outputs.items[0]);
  return known && node->outputs.count == 1 ? *known : whole;
}

static void want(hd_context *cx, hd_map *wanted, const hd_value *value, part some) {
  const part *known = hd_map_get(wanted, value);
  if (known && (known->axis != some.axis || known->start != some.start || known->count != some.count))
    some = whole;
  hd_map_put(cx, wanted, value, HD_COPY(cx, part, &some, 1));
}

static hd_map find_wanted(hd_context *cx, const hd_graph *graph) {
  hd_map wanted = {0};
  HD_EACH (output, graph->outputs) want(cx, &wanted, output->value, whole);
  for (int at = graph->nodes.count - 1; at >= 0; at--) {
    const hd_node *node = graph->nodes.items[at];
    part taken = sliced_part(node);
    for (int i = 0; i < node->inputs.count; i++)
      want(cx, &wanted, node->inputs.items[i],
           taken.axis >= 0 ? taken : needed_of(node, i, wanted_of(&wanted, node)));
  }
  return wanted;
}

// ---- Computing no more than that ----

static hd_binding shape_of(hd_context *cx, const hd_value *value, part some) {
  hd_shape shape = value->shape;
  shape.dims[some.axis] = some.count;
  return list(cx, "shape", shape.dims, shape.rank);
}

static hd_value *cut(hd_context *cx, hd_graph *graph, const char *layer, hd_value *value, part some) {
  if (some.axis < 0) return value;
  int64_t start[HD_MAX_RANK] = {0};
  start[some.axis] = some.start;
  hd_bindings attributes = {0};
  HD_PUSH(cx, attributes, shape_of(cx, value, some));
  HD_PUSH(cx, attributes, list(cx, "start", start, value->shape.rank));
  return hd_graph_apply(cx, graph, layer, "slice", &value, 1, &attributes).items[0];
}

// `parts` maps values to what is computed in their place.
static hd_value *compute_part(hd_context *cx, hd_graph *graph, const hd_map *parts, const hd_node *node,
                              part wanted) {
  hd_value **inputs = HD_ARRAY(cx, hd_value *, node->inputs.count);
  for (int i = 0; i < node->inputs.count; i++) {
    inputs[i] = hd_map_get(parts, node->inputs.items[i]);
    if (!inputs[i]) inputs[i] = cut(cx, graph, node->name, node->inputs.items[i], needed_of(node, i, wanted));
  }
  hd_bindings attributes = node->attributes;
  if (hd_applies_built_in(node, "reshape")) {
    attributes = (hd_bindings){0};
    HD_PUSH(cx, attributes, shape_of(cx, node->outputs.items[0], wanted));
  }
  hd_value *result =
      hd_graph_apply(cx, graph, node->name, hd_op_name(node->op), inputs, node->inputs.count, &attributes)
          .items[0];
  result->producer->engine = node->engine;
  return result;
}

// Cutting starts only at a product or a norm. A cheaper node may be the epilogue of what is not cut.
void hd_hoist_slices(hd_context *cx, hd_graph *graph) {
  if (!hd_has_built_in(graph, "identity")) return;
  hd_map wanted = find_wanted(cx, graph), parts = {0};
  hd_nodes before = graph->nodes;
  graph->nodes = (hd_nodes){0};
  HD_EACH (each, before) {
    hd_node *node = *each;
    part some = wanted_of(&wanted, node);
    bool is_cut = some.axis >= 0 && some.axis < row_axes(node);
    HD_EACH (input, node->inputs) is_cut |= hd_map_get(&parts, *input) != NULL;
    if (!is_cut) {
      HD_PUSH(cx, graph->nodes, node);
    } else if (sliced_part(node).axis < 0) {
      hd_map_put(cx, &parts, node->outputs.items[0], compute_part(cx, graph, &parts, node, some));
    } else {
      hd_value *taken = hd_map_get(&parts, node->inputs.items[0]);
      hd_node *last = hd_graph_apply(cx, graph, node->name, "identity", &taken, 1, NULL).items[0]->producer;
      last->outputs = node->outputs;
      last->outputs.items[0]->producer = last;
    }
  }
  hd_graph_prune(cx, graph);
}
