#include "compiler/graph/in_place.h"

#include <string.h>

#include "compiler/lang/op_file.h"

// ---- What an op allows ----

// How an element of a func depends on the input.
typedef enum { NOT_AT_ALL, ON_ITS_OWN_ELEMENT, ON_OTHERS } dependence;

static dependence dependence_of(const hd_map *known, const hd_func *func) {
  const dependence *found = hd_map_get(known, func);
  return found ? *found : NOT_AT_ALL;
}

static bool is_at_own_indices(hd_context *cx, const hd_func *reader, hd_expr call) {
  bool is_own = call->count == reader->axes.count;
  for (int axis = 0; is_own && axis < call->count; axis++)
    is_own = call->func->axes.extents[axis] == reader->axes.extents[axis] &&
             hd_is_zero(hd_sub(cx, call->args[axis], reader->axes.vars[axis]));
  return is_own;
}

static dependence find_dependence(hd_context *cx, const hd_map *known, const hd_func *func) {
  dependence found = NOT_AT_ALL;
  hd_exprs calls = hd_func_calls(cx, func);
  HD_EACH (call, calls) {
    dependence theirs = dependence_of(known, (*call)->func);
    if (theirs == NOT_AT_ALL) continue;
    if (theirs == ON_OTHERS || func->kind != HD_FUNC_PURE || !is_at_own_indices(cx, func, *call))
      return ON_OTHERS;
    found = ON_ITS_OWN_ELEMENT;
  }
  return found;
}

// Ordered updates may start from the input, but must then read the result in its place.
static bool is_safe_result(hd_context *cx, const hd_map *known, const hd_func *result) {
  if (result->kind != HD_FUNC_ORDERED) return find_dependence(cx, known, result) != ON_OTHERS;
  hd_func start = {HD_FUNC_PURE, result->name, result->type, result->axes, .body = result->body};
  hd_func updates = *result;
  updates.body = hd_integer(cx, result->type, 0);
  return find_dependence(cx, known, &start) != ON_OTHERS &&
         find_dependence(cx, known, &updates) == NOT_AT_ALL;
}

bool hd_may_overwrite(hd_context *cx, const hd_instance *instance, hd_func *result, const hd_func *input) {
  static const dependence kinds[] = {NOT_AT_ALL, ON_ITS_OWN_ELEMENT, ON_OTHERS};
  hd_funcs ends = {0}, order = {0};
  HD_EACH (output, instance->outputs) HD_PUSH(cx, ends, output->func);
  HD_EACH (limit, instance->limits) HD_PUSH(cx, ends, limit->faults);
  hd_map seen = {0}, known = {0};
  HD_EACH (end, ends) hd_func_order(cx, *end, &seen, &order);
  // What reads `result` finds it in memory, and so does not depend on the input.
  HD_EACH (func, order)
    if (*func != result)
      hd_map_put(cx, &known, *func,
                 &kinds[*func == input ? ON_ITS_OWN_ELEMENT : find_dependence(cx, &known, *func)]);
  HD_EACH (end, ends)
    if (dependence_of(&known, *end) != NOT_AT_ALL) return false;
  return is_safe_result(cx, &known, result);
}

static hd_value *replaceable(hd_context *cx, const hd_node *node, int output) {
  int replaced = hd_replaced_input(node->op, output);
  if (replaced < 0) return NULL;
  hd_value *x = node->inputs.items[replaced], *y = node->outputs.items[output];
  bool fits = !x->is_constant && x->type == y->type && x->shape.rank == y->shape.rank &&
              memcmp(x->shape.dims, y->shape.dims, (size_t)x->shape.rank * sizeof(int64_t)) == 0;
  return fits && hd_may_overwrite(cx, node->definition, node->definition->outputs.items[output].func, x->func)
             ? x
             : NULL;
}

hd_value *hd_replaceable_input(hd_context *cx, const hd_node *node, int output) {
  hd_value *x = replaceable(cx, node, output);
  return x && x->producer ? x : NULL;
}

// ---- What the network allows ----

// Whether the kernel that ends in `last` takes `value` for one operand alone, and no later kernel takes it. A
// consumer that is inlined reads it in the kernels of its own consumers, so this goes by kernels.
static bool is_read_last(const hd_map *readers, const hd_value *value, const hd_node *last) {
  const hd_nodes *kernels = hd_map_get(readers, value);
  return kernels && kernels->items[kernels->count - 1] == last &&
         (kernels->count == 1 || kernels->items[kernels->count - 2] != last);
}

// From each value to the last nodes of the kernels that take it, in order, and once for each operand.
static hd_map find_readers(hd_context *cx, hd_network *network) {
  hd_map readers = {0};
  HD_EACH (last, network->graph->nodes) {
    hd_nodes nodes = hd_kernel_nodes(cx, network, *last);
    HD_EACH (node, nodes) {
      HD_EACH (input, (*node)->inputs) {
        if (!hd_map_get(&readers, *input)) hd_map_put(cx, &readers, *input, HD_NEW(cx, hd_nodes));
        hd_nodes *kernels = hd_map_get(&readers, *input);
        HD_PUSH(cx, *kernels, *last);
      }
    }
  }
  return readers;
}

// A concatenation and its parts have each other's memory already.
static bool has_own_memory(hd_context *cx, hd_network *network, const hd_value *value) {
  const hd_value_facts *facts = hd_facts_of_value(cx, network, value);
  return facts->is_stored && !facts->whole && !hd_facts_of_node(network, value->producer)->is_elided;
}

// Of the graph's inputs, only a state may be written over, and only by its own next value.
static void overwrite_state(hd_context *cx, hd_network *network, const hd_map *readers,
                            hd_plan_state *state) {
  hd_value *x = network->graph->inputs.items[state->input].value;
  hd_value *y = network->graph->outputs.items[state->output].value;
  for (int i = 0; i < y->producer->outputs.count; i++) {
    if (y->producer->outputs.items[i] != y || replaceable(cx, y->producer, i) != x ||
        !has_own_memory(cx, network, y) || !is_read_last(readers, x, y->producer))
      continue;
    hd_facts_of_value(cx, network, x)->replaced_by = y;
    state->update = HD_STATE_OVERWRITES;
  }
}

// A run that fails must leave its states as they were. The CPU can test a run's indices first, but a GPU
// would have to save the states, which takes longer than writing new ones.
static bool may_overwrite_states(hd_context *cx, const hd_network *network) {
  if (!network->graph->states.count) return false;
  if (network->schedules->target->api == HD_CPU) return true;
  HD_EACH (node, network->graph->nodes)
    HD_EACH (limit, (*node)->definition->limits)
      if (!hd_is_constant_func(cx, limit->faults)) return false;
  return true;
}

void hd_update_in_place(hd_context *cx, hd_network *network) {
  if (network->graph->keeps_every_value) return;
  hd_map readers = {0};
  if (may_overwrite_states(cx, network)) {
    readers = find_readers(cx, network);
    HD_EACH (state, network->graph->states) overwrite_state(cx, network, &readers, state);
  }
  HD_EACH (node, network->graph->nodes) {
    for (int i = 0; i < (*node)->outputs.count; i++) {
      hd_value *x = hd_replaceable_input(cx, *node, i), *y = (*node)->outputs.items[i];
      if (!x || !has_own_memory(cx, network, x) || !has_own_memory(cx, network, y)) continue;
      if (!readers.count) readers = find_readers(cx, network);
      hd_value_facts *before = hd_facts_of_value(cx, network, x);
      const int *order = hd_facts_of_value(cx, network, y)->order;
      if (!before->is_port && memcmp(before->order, order, sizeof before->order) == 0 &&
          is_read_last(&readers, x, *node))
        before->replaced_by = y;
    }
  }
}
