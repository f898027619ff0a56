#include "compiler/graph/variables.h"

#include <string.h>

#include "compiler/graph/flow.h"
#include "compiler/graph/in_place.h"

// In a branch, an assignment is fused like any other copy. Only those of a loop have their own block.
static bool is_loops_assignment(const hd_graph *graph, const hd_node *node) {
  if (!hd_is_later_assignment(node)) return false;
  HD_EACH (step, graph->steps)
    if (step->kind == HD_STEP_LOOP && graph->steps.items[step->partner].block == node->block) return true;
  return false;
}

// ---- Before fusion ----

// The copy joins the block before the assignments. Gives whether there was need.
static bool save_if_overwritten(hd_context *cx, hd_graph *graph, const hd_map *writers, hd_node *node) {
  hd_value *input = node->inputs.items[0];
  const hd_node *writer = hd_map_get(writers, input);
  if (!writer || writer->block != node->block) return false;
  int last_block = graph->block;
  graph->block = node->block - 1;
  node->inputs.items[0] = hd_graph_copy(cx, graph, node->name, input);
  graph->block = last_block;
  node->definition =
      hd_instantiate(cx, graph->library, node->op, &node->inputs.items[0]->func, 1, &node->attributes, NULL);
  return true;
}

void hd_save_variables(hd_context *cx, hd_graph *graph) {
  hd_map writers = {0}; // from a variable to its latest assignment so far
  bool has_added = false;
  for (int i = 0, count = graph->steps.count ? graph->nodes.count : 0; i < count; i++) {
    hd_node *node = graph->nodes.items[i];
    if (!hd_is_later_assignment(node)) continue;
    hd_map_put(cx, &writers, node->outputs.items[0]->variable, node);
    has_added |= save_if_overwritten(cx, graph, &writers, node);
  }
  if (has_added) hd_flow_order_blocks(cx, graph);
}

static hd_value_facts *make_port(hd_context *cx, hd_network *network, const hd_value *value) {
  hd_value_facts *facts = hd_facts_of_value(cx, network, value);
  facts->is_port = facts->is_stored = true;
  return facts;
}

// Where the next value is the variable with something joined to its end, the variable is made the start of
// that.
static void append_in_place(hd_context *cx, hd_network *network, const hd_node *assignment) {
  hd_value *next = assignment->inputs.items[0], *variable = assignment->outputs.items[0]->variable;
  const hd_node *join = next->producer;
  if (!join || next->variable || join->inputs.count != 2 || join->inputs.items[0] != variable) return;
  hd_value *added = join->inputs.items[1];
  hd_value_facts *part = hd_facts_of_value(cx, network, added), *whole = hd_facts_of_value(cx, network, next);
  if (!added->producer || part->is_port || part->whole || added->type != next->type ||
      !hd_facts_of_node(network, join)->is_move || hd_joined_axis(cx, network, join) < 0)
    return;
  for (int axis = 0; axis < next->shape.rank; axis++)
    if (next->func->axes.extents[axis] < variable->func->axes.extents[axis]) return;
  memcpy(make_port(cx, network, added)->order, whole->order, sizeof whole->order);
  memcpy(hd_facts_of_value(cx, network, variable)->order, whole->order, sizeof whole->order);
  hd_elide(cx, network, join);
  hd_facts_of_node(network, assignment)->is_elided = true;
}

void hd_separate_blocks(hd_context *cx, hd_network *network) {
  HD_EACH (node, network->graph->nodes) {
    HD_EACH (input, (*node)->inputs)
      if ((*input)->producer && (*input)->producer->block != (*node)->block) make_port(cx, network, *input);
    if ((*node)->outputs.items[0]->variable) make_port(cx, network, (*node)->outputs.items[0]);
  }
  HD_EACH (node, network->graph->nodes)
    if (!network->graph->keeps_every_value && is_loops_assignment(network->graph, *node))
      append_in_place(cx, network, *node);
  HD_EACH (node, network->graph->nodes) {
    const hd_value *result = (*node)->outputs.items[0];
    if (!result->variable) continue;
    const hd_value_facts *variable = hd_facts_of_value(cx, network, result->variable);
    memmove(hd_facts_of_value(cx, network, result)->order, variable->order, sizeof variable->order);
  }
}

// ---- After fusion ----

// Whether `value` is a copy's only concern: it shares its memory with no other, and lies as the variable
// does.
static bool could_lie_in(hd_context *cx, hd_network *network, const hd_value *value,
                         const hd_value *variable) {
  const hd_value_facts *facts = hd_facts_of_value(cx, network, value);
  const int *order = hd_facts_of_value(cx, network, variable)->order;
  HD_EACH (input, value->producer->inputs)
    if (hd_facts_of_value(cx, network, *input)->replaced_by == value) return false;
  return !value->variable && !facts->replaced_by && !hd_facts_of_node(network, value->producer)->is_elided &&
         memcmp(facts->order, order, sizeof facts->order) == 0 &&
         memcmp(value->shape.dims, variable->shape.dims, (size_t)value->shape.rank * sizeof(int64_t)) == 0;
}

static int count_reads(hd_nodes nodes, const hd_value *value) {
  int count = 0;
  HD_EACH (node, nodes)
    HD_EACH (input, (*node)->inputs) count += *input == value;
  return count;
}

// By the kernels from `writer`'s on, up to the end of `block`.
static int count_later_reads(hd_context *cx, hd_network *network, const hd_node *writer, int block,
                             const hd_value *variable) {
  hd_nodes nodes = network->graph->nodes;
  int count = 0;
  for (int i = hd_facts_of_node(network, writer)->position; i < nodes.count && nodes.items[i]->block <= block;
       i++) {
    bool is_assignment = nodes.items[i]->block == block; // which may have been elided already
    count += count_reads(is_assignment ? (hd_nodes){&nodes.items[i], 1, 1}
                                       : hd_kernel_nodes(cx, network, nodes.items[i]),
                         variable);
  }
  return count;
}

static bool may_write_over(hd_context *cx, const hd_network *network, hd_node *writer, hd_value *variable) {
  const hd_node_facts *facts = hd_facts_of_node(network, writer);
  if (writer->outputs.count > 1 || facts->is_attached || facts->library_call || facts->chain) return false;
  return count_reads((hd_nodes){&writer, 1, 1}, variable) == 1 &&
         hd_may_overwrite(cx, writer->definition, writer->definition->outputs.items[0].func, variable->func);
}

static bool is_plain_copy(const hd_network *network, const hd_node *assignment) {
  const hd_node_facts *facts = hd_facts_of_node(network, assignment);
  return facts->is_move && !facts->is_elided &&
         assignment->inputs.items[0]->type == assignment->outputs.items[0]->type;
}

static void assign_in_place(hd_context *cx, hd_network *network, const hd_node *assignment) {
  hd_value *next = assignment->inputs.items[0], *variable = assignment->outputs.items[0]->variable;
  hd_node *writer = next->producer;
  if (!is_plain_copy(network, assignment)) return;
  if (!writer || writer->block != assignment->block - 1 || !could_lie_in(cx, network, next, variable)) return;
  int reads = count_later_reads(cx, network, writer, assignment->block, variable);
  if (reads > 1 || (reads && !may_write_over(cx, network, writer, variable))) return;
  if (reads) hd_facts_of_value(cx, network, variable)->replaced_by = next;
  hd_facts_of_value(cx, network, next)->replaced_by = assignment->outputs.items[0];
  hd_facts_of_node(network, assignment)->is_elided = true;
}

void hd_assign_in_place(hd_context *cx, hd_network *network) {
  const hd_graph *graph = network->graph;
  if (graph->keeps_every_value) return;
  HD_EACH (node, graph->nodes) {
    if ((*node)->outputs.items[0]->may_start_unset) hd_facts_of_node(network, *node)->is_elided = true;
    if (is_loops_assignment(graph, *node)) assign_in_place(cx, network, *node);
  }
}
