#include "compiler/graph/state.h"

#include "compiler/graph/traits.h"

// The node that gives the state's output, if it takes the state and one more tensor.
static hd_node *possible_append(const hd_graph *graph, const hd_plan_state *state) {
  hd_node *node = graph->outputs.items[state->output].value->producer;
  bool may_append = state->axis >= 0 && node && node->inputs.count == 2 && node->outputs.count == 1 &&
                    node->inputs.items[0] == graph->inputs.items[state->input].value &&
                    node->inputs.items[1]->shape.rank == node->outputs.items[0]->shape.rank &&
                    node->inputs.items[0]->type == node->outputs.items[0]->type;
  return may_append ? node : NULL;
}

static void separate(hd_context *cx, hd_graph *graph, hd_node *node) {
  hd_value *past = node->inputs.items[0], *given = node->inputs.items[1], unfolded = *given;
  unfolded.is_constant = false;
  unfolded.formulas = NULL;
  hd_value *added = hd_graph_convert(cx, graph, node->name, &unfolded, past->type);
  added->producer->inputs.items[0] = given;
  added->producer->block = node->block;
  hd_node **place = &graph->nodes.items[graph->nodes.count - 1];
  for (; place[-1] != node; place--) *place = place[-1];
  place[0] = node;
  place[-1] = added->producer;

  node->inputs.items[1] = added;
  bool keeps_f32 = node->definition->keeps_f32;
  node->definition = hd_instantiate_as(cx, graph->library, node->op, (hd_func *[]){past->func, added->func},
                                       2, &node->attributes, NULL, node->is_retyped ? &past->type : NULL);
  node->definition->keeps_f32 = keeps_f32;
}

void hd_separate_appended(hd_context *cx, hd_graph *graph) {
  HD_EACH (state, graph->states) {
    hd_node *node = possible_append(graph, state);
    // A graph is arranged again for each try of a record or a rule, and then has its copies already.
    if (node && state->update != HD_STATE_APPENDS && hd_only_moves(cx, node)) separate(cx, graph, node);
  }
}

static void put_outermost(hd_value_facts *facts, int axis) {
  for (int place = 0; place <= axis; place++) facts->order[place] = place ? place - 1 : axis;
}

void hd_place_states(hd_context *cx, hd_network *network) {
  const hd_graph *graph = network->graph;
  HD_EACH (state, graph->states) {
    hd_value *past = graph->inputs.items[state->input].value;
    hd_value *present = graph->outputs.items[state->output].value;
    put_outermost(hd_facts_of_value(cx, network, past), state->axis);
    put_outermost(hd_facts_of_value(cx, network, present), state->axis);
    const hd_node *node = possible_append(graph, state);
    if (!node || !hd_only_moves(cx, node) || hd_joined_axis(cx, network, node) != state->axis) continue;
    // As a port, the new part keeps this layout whatever a rule asks for.
    hd_value_facts *added = hd_facts_of_value(cx, network, node->inputs.items[1]);
    added->is_port = true;
    put_outermost(added, state->axis);
    hd_elide(cx, network, node);
    state->update = HD_STATE_APPENDS;
  }
}
