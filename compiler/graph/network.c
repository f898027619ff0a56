#include "compiler/graph/network.h"

#include "compiler/base/text.h"
#include "compiler/graph/flow.h"
#include "compiler/graph/state.h"
#include "compiler/ir/sizes.h"
#include "compiler/lower/live_loops.h"

enum { MAX_LAYERS_LISTED = 12 };

hd_node_facts *hd_facts_of_node(const hd_network *network, const hd_node *node) {
  return hd_map_get(&network->nodes, node);
}

hd_value_facts *hd_facts_of_value(hd_context *cx, hd_network *network, const hd_value *value) {
  hd_value_facts *facts = hd_map_get(&network->values, value);
  if (facts) return facts;
  facts = HD_NEW(cx, hd_value_facts);
  for (int axis = 0; axis < HD_MAX_RANK; axis++) facts->order[axis] = axis;
  hd_map_put(cx, &network->values, value, facts);
  return facts;
}

hd_exprs hd_reads_of(hd_context *cx, const hd_network *network, const hd_node *node, const hd_value *value) {
  hd_exprs calls = {0}, reads = {0};
  hd_collect(cx, hd_facts_of_node(network, node)->map, HD_CALL, &calls);
  HD_EACH (call, calls)
    if ((*call)->func == value->func) HD_PUSH(cx, reads, *call);
  return reads;
}

// ---- Ports ----

static hd_value *copy_of(hd_context *cx, hd_graph *graph, hd_value *value, const char *name) {
  hd_value unfolded = *value;
  unfolded.is_constant = false;
  unfolded.formulas = NULL;
  hd_value *copy = hd_graph_copy(cx, graph, name, &unfolded);
  copy->producer->inputs.items[0] = value;
  return copy;
}

static void separate_ports(hd_context *cx, hd_network *network) {
  HD_EACH (input, network->graph->inputs) {
    hd_value_facts *facts = hd_facts_of_value(cx, network, input->value);
    facts->is_port = facts->is_stored = true;
  }
  HD_EACH (output, network->graph->outputs) {
    if (output->value->is_constant || output->value->variable ||
        hd_facts_of_value(cx, network, output->value)->is_port)
      output->value = copy_of(cx, network->graph, output->value, output->name);
    hd_value_facts *facts = hd_facts_of_value(cx, network, output->value);
    facts->is_port = facts->is_stored = true;
  }
}

// ---- Nodes ----

typedef struct {
  const hd_node *node;
  bool has_steps;
  hd_rewriter rewriter;
} flattener;

static hd_expr flatten_call(hd_context *cx, hd_expr e, void *state) {
  flattener *f = state;
  if (e->kind != HD_CALL || e->func->kind == HD_FUNC_DATA) return e;
  HD_EACH (input, f->node->inputs)
    if (e->func == (*input)->func) return e;
  f->has_steps |= e->func->kind != HD_FUNC_PURE;
  return hd_substitute(cx, hd_rewrite(cx, &f->rewriter, e->func->body), e->func->axes.vars, e->args,
                       e->count);
}

static bool only_moves(hd_expr e) {
  if (e->kind == HD_SELECT) return !e->args[0]->reads && only_moves(e->args[1]) && only_moves(e->args[2]);
  if (e->kind == HD_CAST && (hd_is_half(e->type) || hd_is_half(e->args[0]->type)))
    return only_moves(e->args[0]);
  if (e->kind != HD_CALL) return e->kind == HD_CONST;
  for (int axis = 0; axis < e->count; axis++)
    if (e->args[axis]->reads) return false;
  return true;
}

static void describe_node(hd_context *cx, hd_network *network, hd_node *node, int position) {
  hd_node_facts *facts = HD_NEW(cx, hd_node_facts);
  const hd_func *result = node->definition->outputs.items[0].func;
  flattener f = {.node = node,
                 .has_steps = result->kind != HD_FUNC_PURE,
                 .rewriter = {.rule = flatten_call, .state = &f}};
  facts->position = position;
  facts->map = hd_rewrite(cx, &f.rewriter, result->body);
  facts->is_anchor = f.has_steps || node->outputs.count > 1;
  facts->is_move = !facts->is_anchor && only_moves(facts->map);
  hd_map_put(cx, &network->nodes, node, facts);
  HD_EACH (input, node->inputs) {
    hd_nodes *consumers = &hd_facts_of_value(cx, network, *input)->consumers;
    if (!consumers->count || consumers->items[consumers->count - 1] != node) HD_PUSH(cx, *consumers, node);
  }
}

// A layer may have become several nodes. A rule for it goes to the first anchor among them, else to the
// first.
static void assign_layers(hd_context *cx, hd_network *network) {
  hd_map chosen = {.by_text = true};
  hd_text some = {.cx = cx};
  HD_EACH (node, network->graph->nodes) {
    hd_node_facts *facts = hd_facts_of_node(network, *node),
                  *other = (*node)->name ? hd_map_get(&chosen, (*node)->name) : NULL;
    if (!(*node)->name || (other && (other->is_anchor || !facts->is_anchor))) continue;
    if (other) other->layer = NULL;
    if (!other && chosen.count < MAX_LAYERS_LISTED)
      hd_text_item(&some, hd_format(cx, "\"%s\"", (*node)->name));
    facts->layer = (*node)->name;
    hd_map_put(cx, &chosen, facts->layer, facts);
  }
  if (network->graph->handover) return; // a rule's layer may be in another segment
  HD_EACH (rule, network->schedules->rules)
    if ((*rule)->layer && !hd_map_get(&chosen, (*rule)->layer))
      hd_raise_at(cx, (*rule)->where, "the network computes no layer \"%s\"; it has %s%s", (*rule)->layer,
                  hd_text_string(&some),
                  chosen.count > MAX_LAYERS_LISTED ? ", and more that 'heddle show graph' lists" : "");
}

hd_network *hd_network_create(hd_context *cx, hd_graph *graph, const hd_schedules *schedules) {
  hd_network *network = HD_NEW(cx, hd_network);
  *network = (hd_network){.graph = graph, .schedules = schedules};
  separate_ports(cx, network);
  hd_separate_appended(cx, graph);
  for (int i = 0; i < graph->nodes.count; i++) describe_node(cx, network, graph->nodes.items[i], i);
  assign_layers(cx, network);
  HD_EACH (node, graph->nodes) {
    hd_node_facts *facts = hd_facts_of_node(network, *node);
    hd_subject_push(cx, hd_node_subject(cx, *node));
    const hd_rule *rule = hd_match_rule(cx, schedules, (*node)->definition, facts->layer, 0);
    facts->recipe = hd_recipe_read(cx, schedules, (*node)->definition, rule);
    facts->is_anchor |= rule != NULL;
    facts->is_move &= !rule;
    hd_subject_pop(cx);
  }
  return network;
}

// ---- Slots ----

static hd_slot *own_slot(hd_context *cx, hd_network *network, const hd_value *value) {
  hd_memory *memory = hd_memory_create(cx, value->type, hd_value_capacity(value), NULL);
  return hd_slot_create(cx, memory, value->func->axes.extents, hd_facts_of_value(cx, network, value)->order,
                        value->shape.rank);
}

static hd_slot *arena_slot(hd_context *cx, hd_network *network, const hd_value *value) {
  hd_slot *slot = own_slot(cx, network, value);
  if (!slot->memory->elements) return slot;
  const int *order = hd_facts_of_value(cx, network, value)->order;
  hd_strided_axes axes = {0};
  for (int place = 0; place < value->shape.rank; place++)
    HD_PUSH(cx, axes, (hd_strided_axis){.extent = value->shape.dims[order[place]]});
  hd_set_tight_strides(cx, axes);
  if (!axes.count || !hd_is_live(cx, axes.items[0].stride)) return slot;
  slot->live_strides = HD_ARRAY(cx, int64_t, axes.count);
  for (int place = 0; place < axes.count; place++)
    slot->live_strides[order[place]] = axes.items[place].stride;
  return slot;
}

static hd_slot *slot_of_variable(hd_context *cx, hd_network *network, const hd_value *variable) {
  hd_value_facts *facts = hd_facts_of_value(cx, network, variable);
  if (!facts->slot) facts->slot = own_slot(cx, network, facts->whole ? facts->whole : variable);
  if (facts->whole) hd_facts_of_value(cx, network, facts->whole)->slot = facts->slot;
  facts->slot->memory->starts_unset = variable->may_start_unset;
  return facts->slot;
}

static void assign_port(hd_context *cx, hd_network *network, const hd_value *value, hd_region region,
                        int index) {
  hd_slot *slot = hd_facts_of_value(cx, network, value)->slot = own_slot(cx, network, value);
  if (hd_domain_varies(&value->func->axes))
    hd_slot_tighten(cx, slot, value->shape.dims, hd_facts_of_value(cx, network, value)->order,
                    value->shape.rank);
  slot->memory->place = (hd_plan_argument){region, (uint32_t)index, 0};
  if (network->schedules->target->api == HD_CPU)
    slot->memory->alignment = (int64_t)hd_dtype_size(value->type);
}

void hd_assign_slots(hd_context *cx, hd_network *network) {
  const hd_graph *graph = network->graph;
  for (int i = 0; i < graph->inputs.count; i++)
    assign_port(cx, network, graph->inputs.items[i].value, HD_REGION_INPUT, i);
  for (int i = 0; i < graph->outputs.count; i++)
    assign_port(cx, network, graph->outputs.items[i].value, HD_REGION_OUTPUT, i);
  HD_EACH (state, graph->states) {
    const hd_value *before = graph->inputs.items[state->input].value,
                   *after = graph->outputs.items[state->output].value;
    hd_value_facts *facts = hd_facts_of_value(cx, network, before);
    if (state->update != HD_STATE_SWAPS) facts->slot = hd_facts_of_value(cx, network, after)->slot;
    before->func->strides = facts->slot->strides;
  }
  for (int i = graph->nodes.count - 1; i >= 0; i--) { // a whole comes before its parts
    HD_EACH (value, graph->nodes.items[i]->outputs) {
      hd_value_facts *facts = hd_facts_of_value(cx, network, *value);
      if ((*value)->variable) {
        facts->slot = slot_of_variable(cx, network, graph->keeps_every_value ? *value : (*value)->variable);
      } else if (facts->whole) {
        facts->slot =
            hd_slot_from(cx, hd_facts_of_value(cx, network, facts->whole)->slot, facts->axis, facts->start);
        facts->slot->memory->is_written_in_parts = true;
      } else if (facts->replaced_by) {
        facts->slot = hd_facts_of_value(cx, network, facts->replaced_by)->slot;
      } else if (facts->is_stored && !facts->slot) {
        facts->slot = arena_slot(cx, network, *value);
      }
      if ((*value)->variable && (*value)->variable->count)
        facts->slot->memory =
            hd_size_word(cx, hd_size_variable_of(cx, hd_size_expr(cx, (*value)->variable->count)));
      if (facts->slot) (*value)->func->strides = facts->slot->strides;
    }
  }
  hd_values words = hd_flow_words(cx, graph);
  HD_EACH (word, words) {
    hd_memory *memory = hd_facts_of_value(cx, network, *word)->slot->memory;
    memory->is_read_by_step = true;
    memory->alignment = sizeof(int64_t);
  }
  HD_EACH (assumption, graph->assumptions)
    if (!graph->keeps_every_value)
      hd_facts_of_value(cx, network, assumption->word)->slot->memory->fault_message = assumption->message;
}
