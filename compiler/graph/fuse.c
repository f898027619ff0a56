// Decides which values are stored, and so where one kernel ends and the next begins.
//
// A kernel is an anchor, the one-to-one consumers that attach at its store, and the producers that inline
// into its loads. Nodes that only map values form kernels of their own between anchors.
#include <stdlib.h>
#include <string.h>

#include "compiler/graph/in_place.h"
#include "compiler/ir/invert.h"
#include "compiler/ir/sizes.h"

// The first two bound sums of added_operands, and so keep a kernel within the 64 tensors that OpenCL promises
// it.
enum { MAX_ATTACHED = 24, MAX_INLINED = 32, MAX_CHAIN = 8 };

// The operands that a node adds to its kernel, and at least 1.
static int added_operands(const hd_node *node) {
  return node->inputs.count > 2 ? node->inputs.count - 1 : 1;
}

static int64_t elements(const hd_value *value) {
  return hd_value_capacity(value);
}

static const hd_domain *axes_of(const hd_node *node) {
  return &node->definition->outputs.items[0].func->axes;
}

// ---- Epilogues ----

static bool reads_one_to_one(hd_context *cx, const hd_network *network, const hd_node *node,
                             const hd_value *value) {
  hd_exprs reads = hd_reads_of(cx, network, node, value);
  hd_expr point[HD_MAX_RANK], guard;
  return reads.count == 1 && elements(value) == elements(node->outputs.items[0]) &&
         hd_invert_call(cx, reads.items[0], axes_of(node), point, &guard);
}

static bool holds(hd_nodes nodes, const hd_node *node) {
  HD_EACH (each, nodes)
    if (*each == node) return true;
  return false;
}

// The earliest node outside `group` that reads one of its results. `out_needed` counts the results that are
// read outside it.
static hd_node *next_consumer(hd_context *cx, hd_network *network, hd_nodes group, int *out_needed) {
  hd_node *next = NULL;
  *out_needed = 0;
  HD_EACH (member, group) {
    const hd_value_facts *facts = hd_facts_of_value(cx, network, (*member)->outputs.items[0]);
    bool is_needed = facts->is_port;
    HD_EACH (consumer, facts->consumers) {
      if (holds(group, *consumer)) continue;
      is_needed = true;
      if (!next || hd_facts_of_node(network, *consumer)->position < hd_facts_of_node(network, next)->position)
        next = *consumer;
    }
    *out_needed += is_needed;
  }
  return next;
}

static bool can_attach(hd_context *cx, const hd_network *network, hd_nodes group, const hd_node *node) {
  const hd_node_facts *facts = hd_facts_of_node(network, node);
  if (facts->is_anchor || facts->is_attached || facts->library_call) return false;
  HD_EACH (input, node->inputs)
    if (holds(group, (*input)->producer) && !reads_one_to_one(cx, network, node, *input)) return false;
  return true;
}

static bool reads_in_place(hd_context *cx, const hd_network *network, hd_nodes group, const hd_node *node) {
  const hd_domain *axes = axes_of(node);
  HD_EACH (input, node->inputs) {
    if (!holds(group, (*input)->producer)) continue;
    hd_expr read = hd_reads_of(cx, network, node, *input).items[0];
    if (read->count != axes->count) return false;
    for (int axis = 0; axis < axes->count; axis++)
      if (!hd_is_zero(hd_sub(cx, read->args[axis], axes->vars[axis]))) return false;
  }
  return true;
}

// Attaches the longest run of consumers after which only the last one's result is needed, and returns that
// result.
static hd_value *attach_epilogue(hd_context *cx, hd_network *network, hd_node *anchor) {
  hd_nodes group = {0};
  int kept = 1, operands = 0;
  for (hd_node *next = anchor; next;) {
    int needed;
    HD_PUSH(cx, group, next);
    next = next_consumer(cx, network, group, &needed);
    if (needed == 1) kept = group.count;
    if (next) operands += added_operands(next);
    if (next && (operands > MAX_ATTACHED || !can_attach(cx, network, group, next))) next = NULL;
  }
  for (int i = 1; i < kept; i++) {
    hd_facts_of_node(network, group.items[i])->is_attached = true;
    hd_facts_of_node(network, anchor)->moves_result |= !reads_in_place(cx, network, group, group.items[i]);
  }
  return group.items[kept - 1]->outputs.items[0];
}

// ---- Chains ----

static const hd_rule *chain_rule(hd_context *cx, const hd_network *network, hd_nodes anchors) {
  hd_instance *chain = HD_NEW(cx, hd_instance);
  HD_EACH (anchor, anchors) HD_PUSH(cx, chain->children, (*anchor)->definition);
  bool is_pointwise = true;
  for (int i = 0; i < anchors.count - 1; i++)
    is_pointwise &= !hd_facts_of_node(network, anchors.items[i])->moves_result;
  HD_PUSH(cx, chain->bindings, (hd_binding){"is_pointwise", hd_constant_integer(cx, is_pointwise)});
  return hd_match_rule(cx, network->schedules, chain, NULL, anchors.count);
}

// Whether a rule for this node alone takes precedence over `rule`.
static bool is_outranked(const hd_network *network, const hd_node *node, const hd_rule *rule) {
  const hd_commands *own = hd_facts_of_node(network, node)->recipe->commands;
  for (hd_rule **each = network->schedules->rules.items; *each != rule; each++)
    if (&(*each)->commands == own) return true;
  return false;
}

// The one node that reads `value`, if it does so as its first operand alone.
static hd_node *next_link(hd_context *cx, hd_network *network, const hd_value *value) {
  const hd_value_facts *facts = hd_facts_of_value(cx, network, value);
  if (facts->is_port || facts->consumers.count != 1) return NULL;
  hd_node *next = facts->consumers.items[0];
  for (int i = 1; i < next->inputs.count; i++)
    if (next->inputs.items[i] == value) return NULL;
  return next;
}

// `results` maps each anchor that may be a link to the end of its epilogue.
static void claim_chain(hd_context *cx, hd_network *network, const hd_map *results, hd_node *first) {
  hd_nodes anchors = {0};
  for (hd_node *next = first; next && anchors.count < MAX_CHAIN;) {
    HD_PUSH(cx, anchors, next);
    next = next_link(cx, network, hd_map_get(results, next));
    if (next && (!hd_map_get(results, next) || hd_facts_of_node(network, next)->chain)) next = NULL;
  }
  for (; anchors.count > 1; anchors.count--) {
    hd_chain chain = {chain_rule(cx, network, anchors), anchors};
    HD_EACH (anchor, anchors)
      if (chain.rule && is_outranked(network, *anchor, chain.rule)) chain.rule = NULL;
    if (!chain.rule) continue;
    const hd_chain *kept = HD_COPY(cx, hd_chain, &chain, 1);
    for (int i = 0; i < anchors.count; i++) {
      hd_facts_of_node(network, anchors.items[i])->chain = kept;
      hd_facts_of_value(cx, network, hd_map_get(results, anchors.items[i]))->is_stored =
          i == anchors.count - 1;
    }
    return;
  }
}

// ---- Concatenation in place ----

// Whether the node's result holds `input` unchanged, from `start` on along `axis`.
static bool holds_input(hd_context *cx, const hd_network *network, const hd_node *node, const hd_value *input,
                        int axis, int64_t start) {
  const hd_domain *axes = axes_of(node), *own = &input->func->axes;
  if (own->count != axes->count) return false;
  hd_expr place[HD_MAX_RANK];
  for (int i = 0; i < own->count; i++) {
    if (i != axis && hd_axis_size(cx, own, i) != hd_axis_size(cx, axes, i)) return false;
    place[i] = hd_add(cx, own->vars[i], hd_size_expr(cx, i == axis ? start : 0));
  }
  if (!elements(input)) return true;
  hd_expr there = hd_substitute(cx, hd_facts_of_node(network, node)->map, axes->vars, place, axes->count);
  hd_expr element = hd_call(cx, input->func, own->vars);
  if (there == element || !hd_is_half(input->type)) return there == element;
  return there == hd_cast(cx, input->type, hd_cast(cx, HD_F32, element)); // ops compute in f32
}

int hd_joined_axis(hd_context *cx, const hd_network *network, const hd_node *node) {
  const hd_shape *whole = &node->outputs.items[0]->shape;
  for (int axis = 0; axis < whole->rank && node->inputs.count > 1; axis++) {
    int64_t start = 0;
    int joined = 0;
    while (joined < node->inputs.count &&
           holds_input(cx, network, node, node->inputs.items[joined], axis, start))
      start = hd_size_apply(cx, HD_ADD, start, node->inputs.items[joined++]->shape.dims[axis]);
    if (joined == node->inputs.count && start == whole->dims[axis]) return axis;
  }
  return -1;
}

static bool repeats_an_input(const hd_node *node) {
  for (int i = 0; i < node->inputs.count; i++)
    for (int earlier = 0; earlier < i; earlier++)
      if (node->inputs.items[earlier] == node->inputs.items[i]) return true;
  return false;
}

static bool can_elide(hd_context *cx, hd_network *network, const hd_node *node, int depth) {
  const hd_node_facts *facts = hd_facts_of_node(network, node);
  if (!facts->is_move || facts->is_attached || depth > MAX_INLINED || node->definition->limits.count ||
      repeats_an_input(node) || hd_joined_axis(cx, network, node) < 0)
    return false;
  const hd_value *whole = node->outputs.items[0];
  // A part's place may then depend on a count that comes after it.
  if (hd_any_is_counted(cx, whole->shape.dims, whole->shape.rank)) return false;
  const int *order = hd_facts_of_value(cx, network, whole)->order;
  HD_EACH (input, node->inputs) {
    const hd_value_facts *part = hd_facts_of_value(cx, network, *input);
    const hd_node *producer = (*input)->producer;
    if (!producer || part->is_port || part->whole || (*input)->type != whole->type ||
        memcmp(part->order, order, sizeof part->order) != 0)
      return false;
    if (!part->is_stored && hd_facts_of_node(network, producer)->is_move &&
        !can_elide(cx, network, producer, depth + 1))
      return false;
  }
  return true;
}

void hd_elide(hd_context *cx, hd_network *network, const hd_node *node) {
  int axis = hd_joined_axis(cx, network, node);
  int64_t start = 0;
  hd_facts_of_node(network, node)->is_elided = true;
  hd_facts_of_value(cx, network, node->outputs.items[0])->is_stored = true;
  HD_EACH (input, node->inputs) {
    hd_value_facts *part = hd_facts_of_value(cx, network, *input);
    part->is_stored = true;
    part->whole = node->outputs.items[0];
    part->axis = axis;
    part->start = start;
    start = hd_size_apply(cx, HD_ADD, start, (*input)->shape.dims[axis]);
  }
}

// ---- Producers ----

// Where a node that is not stored ends up.
typedef struct {
  const hd_node *last; // of its kernel; NULL if it is copied into several
  bool is_reread;      // each of its elements is evaluated more than once
  bool feeds_anchor;
  int depth;
} destination;

// Whether a move costs an anchor's inner loop nothing: it is one read, at an address with no division or
// test.
static bool is_free_view(hd_context *cx, hd_network *network, const hd_node *node) {
  hd_exprs calls = {0}, costs = {0};
  hd_collect(cx, hd_facts_of_node(network, node)->map, HD_CALL, &calls);
  if (calls.count != 1) return false;
  const hd_value *input = node->inputs.items[0];
  if (calls.items[0]->func != input->func) return false;
  if (network->schedules->target->api != HD_CPU) return true; // tiles are staged there, once each
  hd_memory memory = {.elements = elements(input)};
  const hd_slot *slot = hd_slot_create(cx, &memory, input->func->axes.extents,
                                       hd_facts_of_value(cx, network, input)->order, input->shape.rank);
  hd_expr address = hd_slot_index(cx, slot, calls.items[0]->args, input->shape.rank);
  hd_collect(cx, hd_facts_of_node(network, node)->map, HD_SELECT, &costs);
  hd_collect(cx, address, HD_DIV, &costs);
  hd_collect(cx, address, HD_MOD, &costs);
  return costs.count == 0;
}

static destination gather_consumers(hd_context *cx, hd_network *network, const hd_map *destinations,
                                    const hd_value *value) {
  destination all = {0};
  hd_nodes consumers = hd_facts_of_value(cx, network, value)->consumers;
  for (int i = 0; i < consumers.count; i++) {
    const hd_node *consumer = consumers.items[i];
    const destination *there = hd_map_get(destinations, consumer);
    bool is_anchor = hd_facts_of_node(network, consumer)->is_anchor;
    all.last = i == 0 || all.last == there->last ? there->last : NULL;
    all.feeds_anchor |= is_anchor || there->feeds_anchor;
    all.is_reread |= is_anchor || there->is_reread ||
                     elements(consumer->outputs.items[0]) > elements(value) ||
                     hd_reads_of(cx, network, consumer, value).count > 1;
    if (there->depth >= all.depth) all.depth = there->depth + 1;
  }
  return all;
}

// Whether the node makes positions, or a single number, out of live sizes alone. A plan for fixed sizes would
// have a constant there, and each reader can compute it for less than a launch costs.
static bool is_made_of_sizes(hd_context *cx, hd_network *network, const hd_node *node, int *budget) {
  const hd_value *result = node->outputs.items[0];
  if (--*budget < 0 || hd_facts_of_node(network, node)->is_anchor || node->definition->limits.count ||
      result->variable || (hd_is_float(result->type) && elements(result) > 1))
    return false;
  HD_EACH (input, node->inputs)
    if ((*input)->is_constant
            ? elements(*input) > 1
            : !(*input)->producer || !is_made_of_sizes(cx, network, (*input)->producer, budget))
      return false;
  return true;
}

static void place_producer(hd_context *cx, hd_network *network, hd_map *destinations, hd_map *sizes,
                           const hd_node *node) {
  const hd_node_facts *facts = hd_facts_of_node(network, node);
  hd_value_facts *result = hd_facts_of_value(cx, network, node->outputs.items[0]);
  destination to = {0};
  if (!result->is_stored) to = gather_consumers(cx, network, destinations, node->outputs.items[0]);
  if (!result->is_stored && !facts->is_anchor && !facts->is_attached) {
    if (to.last && !hd_map_get(sizes, to.last)) hd_map_put(cx, sizes, to.last, HD_NEW(cx, int));
    bool fits = to.last ? (*(int *)hd_map_get(sizes, to.last) += added_operands(node)) <= MAX_INLINED
                        : node->inputs.count == 1 && to.depth <= MAX_INLINED;
    bool is_cheap =
        facts->is_move ? !to.feeds_anchor || is_free_view(cx, network, node) : to.last && !to.is_reread;
    result->is_stored = (!fits || !is_cheap || facts->library_call) &&
                        !is_made_of_sizes(cx, network, node, &(int){MAX_INLINED});
  }
  if (result->is_stored) to = (destination){.last = node};
  hd_map_put(cx, destinations, node, HD_COPY(cx, destination, &to, 1));
}

// Ordered updates need both their input and their result in memory, if the one is to replace the other.
static bool store_for_update(hd_context *cx, hd_network *network, const hd_node *node) {
  bool is_ordered = node->definition->outputs.items[0].func->kind == HD_FUNC_ORDERED;
  const hd_value *input = is_ordered ? hd_replaceable_input(cx, node, 0) : NULL;
  if (!input) return false;
  hd_value_facts *facts = hd_facts_of_value(cx, network, input);
  facts->is_stored |= facts->consumers.count == 1;
  return true;
}

void hd_fuse_nodes(hd_context *cx, hd_network *network) {
  hd_nodes nodes = network->graph->nodes;
  hd_map results = {0}, destinations = {0}, sizes = {0};
  // The later anchor takes a sum of two, which leaves the earlier one free to run beside what lies between.
  for (int i = nodes.count - 1; i >= 0; i--) {
    hd_node *node = nodes.items[i];
    if (!hd_facts_of_node(network, node)->is_anchor) continue;
    if (node->outputs.count == 1 && !store_for_update(cx, network, node)) {
      hd_value *result = attach_epilogue(cx, network, node);
      if (!hd_facts_of_node(network, node)->library_call) hd_map_put(cx, &results, node, result);
      hd_facts_of_value(cx, network, result)->is_stored = true;
    } else {
      HD_EACH (value, node->outputs) hd_facts_of_value(cx, network, *value)->is_stored = true;
    }
  }
  HD_EACH (node, nodes)
    if (hd_map_get(&results, *node) && !hd_facts_of_node(network, *node)->chain)
      claim_chain(cx, network, &results, *node);
  for (int i = nodes.count - 1; i >= 0; i--)
    if (can_elide(cx, network, nodes.items[i], 0)) hd_elide(cx, network, nodes.items[i]);
  for (int i = nodes.count - 1; i >= 0; i--)
    place_producer(cx, network, &destinations, &sizes, nodes.items[i]);
}

static void gather_nodes(hd_context *cx, hd_network *network, hd_node *node, hd_nodes *nodes) {
  if (holds(*nodes, node)) return;
  HD_EACH (input, node->inputs)
    if ((*input)->producer && !hd_facts_of_value(cx, network, *input)->is_stored)
      gather_nodes(cx, network, (*input)->producer, nodes);
  HD_PUSH(cx, *nodes, node);
}

hd_nodes hd_kernel_nodes(hd_context *cx, hd_network *network, hd_node *last) {
  hd_nodes nodes = {0};
  int64_t written = 0;
  HD_EACH (value, last->outputs) written += elements(*value);
  if (written && hd_facts_of_value(cx, network, last->outputs.items[0])->is_stored &&
      !hd_facts_of_node(network, last)->is_elided)
    gather_nodes(cx, network, last, &nodes);
  return nodes;
}
