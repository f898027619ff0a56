#include "compiler/graph/invariants.h"

static void require(hd_context *cx, bool condition, const hd_node *node, const char *fault) {
  if (!condition) hd_raise(cx, HD_INTERNAL, "%s %s", node ? hd_node_subject(cx, node) : "an output", fault);
}

static bool describes(hd_context *cx, const hd_func *func, const hd_value *value) {
  bool is_alike = func->type == value->type && func->axes.count == value->shape.rank;
  for (int axis = 0; is_alike && axis < value->shape.rank; axis++)
    is_alike = hd_axis_size(cx, &func->axes, axis) == value->shape.dims[axis];
  return is_alike;
}

typedef struct {
  hd_map defined; // values
  hd_map used;    // nodes
} checker;

static void check_use(hd_context *cx, checker *c, const hd_node *user, const hd_value *value) {
  require(cx, value->is_constant || value->host_step || hd_map_get(&c->defined, value), user,
          "takes a value that nothing before it gives");
  if (value->producer) hd_map_put(cx, &c->used, value->producer, value);
}

static void check_node(hd_context *cx, checker *c, const hd_node *node) {
  const hd_instance *definition = node->definition;
  require(cx,
          definition->inputs.count == node->inputs.count && definition->outputs.count == node->outputs.count,
          node, "has more or fewer tensors than its definition");
  for (int i = 0; i < node->inputs.count; i++) {
    const hd_value *input = node->inputs.items[i];
    check_use(cx, c, node, input);
    hd_exprs reads = hd_func_calls(cx, definition->inputs.items[i].func);
    HD_EACH (read, reads)
      require(cx, (*read)->func == input->func, node,
              "has a definition that reads another value than it takes");
  }
  for (int i = 0; i < node->outputs.count; i++) {
    const hd_value *output = node->outputs.items[i];
    require(cx, output->producer == node && !output->is_constant && !hd_map_get(&c->defined, output), node,
            "has a result that is not its own");
    require(cx,
            describes(cx, definition->outputs.items[i].func, output) && describes(cx, output->func, output),
            node, "has a result of another shape or type than its definition gives");
    hd_map_put(cx, &c->defined, output, node);
  }
}

void hd_check_graph(hd_context *cx, const hd_graph *graph) {
  checker c = {0};
  HD_EACH (input, graph->inputs) hd_map_put(cx, &c.defined, input->value, input);
  HD_EACH (node, graph->nodes) check_node(cx, &c, *node);
  HD_EACH (output, graph->outputs) check_use(cx, &c, NULL, output->value);
  HD_EACH (node, graph->nodes) {
    require(cx, hd_map_get(&c.used, *node) || (*node)->outputs.items[0]->variable, *node, "is not used");
    require(cx, node == graph->nodes.items || node[-1]->block <= (*node)->block, *node,
            "comes after a later block");
  }
}

static void check_layout(hd_context *cx, const hd_value *value, const hd_value_facts *facts) {
  unsigned listed = 0;
  for (int place = 0; place < value->shape.rank; place++) listed |= 1u << facts->order[place];
  require(cx, listed + 1 == 1u << value->shape.rank, value->producer, "has a layout that lacks an axis");
  const hd_slot *slot = facts->slot;
  if (!slot || !hd_shape_elements(&value->shape)) return;
  int64_t last = slot->offset;
  for (int axis = 0; axis < value->shape.rank; axis++)
    last += (value->func->axes.extents[axis] - 1) * slot->strides[axis];
  require(cx, slot->memory->type == value->type && slot->offset >= 0 && last < slot->memory->elements,
          value->producer, "has a result that does not fit its memory");
}

void hd_check_network(hd_context *cx, hd_network *network) {
  HD_EACH (node, network->graph->nodes) {
    require(cx, hd_facts_of_node(network, *node), *node, "has no facts");
    HD_EACH (value, (*node)->outputs) check_layout(cx, *value, hd_facts_of_value(cx, network, *value));
  }
}
