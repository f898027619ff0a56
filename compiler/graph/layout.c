// Chooses the order of each tensor's axes in memory. Indices keep the model's order throughout.
//
// Rules ask for layouts. Every other result follows the input that it is mapped from, so a transpose changes
// the order of axes and not of memory, and vanishes. The graph's inputs and outputs keep the model's order.
#include <stdlib.h>
#include <string.h>

#include "compiler/graph/network.h"
#include "compiler/graph/traits.h"

static void read_order(hd_context *cx, const hd_layout_request *request, int rank, int *out_order) {
  hd_constant order = request->order;
  bool is_last = order.kind == HD_WORD && strcmp(order.word, "channels_last") == 0;
  bool is_valid = is_last || (order.kind == HD_WORD ? strcmp(order.word, "model_order") == 0
                                                    : order.kind == HD_INTEGERS && order.count == rank);
  bool is_listed[HD_MAX_RANK] = {false};
  for (int place = 0; place < rank && is_valid; place++) {
    int64_t axis = order.kind == HD_INTEGERS ? order.integers[place]
                   : !is_last || !place      ? place
                   : place == rank - 1       ? 1
                                             : place + 1;
    is_valid = axis >= 0 && axis < rank && !is_listed[axis];
    if (is_valid) is_listed[out_order[place] = (int)axis] = true;
  }
  if (!is_valid)
    hd_raise_at(cx, request->where,
                "a layout is channels_last, model_order or a list of all %d axes of %s, and not %s", rank,
                request->tensor, hd_constant_print(cx, order));
}

static hd_value *requested_value(hd_context *cx, const hd_node *node, const hd_layout_request *request) {
  const hd_instance *definition = node->definition;
  for (int i = 0; i < node->inputs.count; i++)
    if (strcmp(definition->inputs.items[i].name, request->tensor) == 0) return node->inputs.items[i];
  for (int i = 0; i < node->outputs.count; i++)
    if (strcmp(definition->outputs.items[i].name, request->tensor) == 0) return node->outputs.items[i];
  hd_raise_at(cx, request->where, "'%s' is no parameter or result of %s", request->tensor,
              hd_op_name(node->op));
}

// The least distance in the input's memory that a step of `var` moves `read`; 0 if it does not move it.
static double pace(hd_context *cx, hd_expr read, const int *order, hd_expr var) {
  double stride = 1, least = 0;
  for (int place = read->count - 1; place >= 0; place--) {
    hd_expr index = read->args[order[place]], rest;
    int64_t step;
    if (hd_depends(cx, index, var)) {
      double distance = stride * (hd_split_stride(cx, index, var, &step, &rest) ? (double)llabs(step) : 1);
      if (least == 0 || distance < least) least = distance;
    }
    stride *= (double)read->func->axes.extents[order[place]];
  }
  return least;
}

static bool is_in_model_order(const int *order, int rank) {
  for (int place = 0; place < rank; place++)
    if (order[place] != place) return false;
  return true;
}

// The largest input, and among equals one whose order was chosen.
static const hd_value *leading_input(hd_context *cx, hd_network *network, const hd_node *node) {
  const hd_value *best = NULL;
  int64_t best_score = -1;
  HD_EACH (input, node->inputs) {
    const int *order = hd_facts_of_value(cx, network, *input)->order;
    int64_t score = 2 * hd_value_capacity(*input) + !is_in_model_order(order, (*input)->shape.rank);
    if ((*input)->is_constant || score <= best_score) continue;
    best = *input;
    best_score = score;
  }
  return best;
}

static void follow_input(hd_context *cx, hd_network *network, const hd_node *node, int *order) {
  const hd_value *input = leading_input(cx, network, node);
  hd_exprs reads = input ? hd_reads_of(cx, network, node, input) : (hd_exprs){0};
  if (!reads.count) return;
  const int *input_order = hd_facts_of_value(cx, network, input)->order;
  const hd_domain *axes = &node->definition->outputs.items[0].func->axes;
  double paces[HD_MAX_RANK];
  int places[HD_MAX_RANK], moving = 0;
  // Axes that move nothing stay where they are: in the input's order if it has as many, else in the model's.
  for (int place = 0; place < axes->count; place++) {
    int axis = order[place] = input->shape.rank == axes->count ? input_order[place] : place;
    paces[axis] = pace(cx, reads.items[0], input_order, axes->vars[axis]);
    if (paces[axis] == 0) continue;
    int at = moving;
    for (places[moving++] = place; at > 0 && paces[order[places[at - 1]]] < paces[axis]; at--)
      order[places[at]] = order[places[at - 1]];
    order[places[at]] = axis;
  }
}

// Whether the node multiplies two tensors, of which the second has the result's rank and its last axis.
static bool is_product_of_rows(hd_context *cx, const hd_network *network, const hd_node *node) {
  const hd_domain *axes = &node->definition->outputs.items[0].func->axes;
  int last = axes->count - 1;
  if (node->inputs.count != 2 || !hd_facts_of_node(network, node)->is_anchor || last < 1 ||
      node->inputs.items[1]->shape.rank != axes->count || axes->extents[last] == 1)
    return false;
  hd_exprs reads = hd_reads_of(cx, network, node, node->inputs.items[1]);
  HD_EACH (read, reads) {
    if ((*read)->args[last] != axes->vars[last]) continue;
    const bool *is_factor = hd_factors_of(cx, node);
    return is_factor && is_factor[1];
  }
  return false;
}

// Such a product writes runs of columns, however its factors lie.
static void keep_rows_whole(hd_context *cx, const hd_network *network, const hd_node *node, int *order) {
  if (!is_product_of_rows(cx, network, node)) return;
  int last = node->outputs.items[0]->shape.rank - 1, place = 0;
  while (order[place] != last) place++;
  for (; place < last; place++) order[place] = order[place + 1];
  order[last] = last;
}

void hd_choose_layouts(hd_context *cx, hd_network *network) {
  hd_map asked = {0};
  // Producers go last, so that what a rule asks of its own result wins.
  for (int i = network->graph->nodes.count - 1; i >= 0; i--) {
    const hd_node *node = network->graph->nodes.items[i];
    HD_EACH (request, hd_facts_of_node(network, node)->recipe->layouts) {
      const hd_value *value = requested_value(cx, node, request);
      hd_value_facts *facts = hd_facts_of_value(cx, network, value);
      int unused[HD_MAX_RANK];
      read_order(cx, request, value->shape.rank,
                 facts->is_port || value->is_constant ? unused : facts->order);
      hd_map_put(cx, &asked, value, value);
    }
  }
  HD_EACH (node, network->graph->nodes) {
    const hd_value *value = (*node)->outputs.items[0];
    hd_value_facts *facts = hd_facts_of_value(cx, network, value);
    if (facts->is_port || hd_map_get(&asked, value)) continue;
    follow_input(cx, network, *node, facts->order);
    keep_rows_whole(cx, network, *node, facts->order);
  }
}
