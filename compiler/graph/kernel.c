// Expands one kernel's nodes into stages, and applies their rules.
#include "compiler/graph/denormals.h"
#include "compiler/graph/in_place.h"
#include "compiler/graph/precision.h"
#include "compiler/graph/rounding.h"
#include "compiler/schedule/place.h"

typedef struct {
  hd_network *network;
  hd_kernel *kernel;
  hd_map funcs; // from the values computed so far
  hd_map seen;  // funcs that have a stage, or need none
  hd_map paths; // from funcs
  hd_instance *chain;
  bool saves_inputs; // those that are updated in place are copied first
  bool updates_in_place, is_unsafe;
  // Of the node being expanded:
  const hd_node_facts *facts;
  bool keeps_f32;
  int link;
} builder;

static const char *choose_algorithm(hd_context *cx, hd_instance *instance, void *state,
                                    hd_location *out_where) {
  const builder *b = state;
  const hd_schedules *schedules = b->network->schedules;
  bool is_top = !instance->parent;
  instance->keeps_f32 = b->keeps_f32;
  if (is_top && b->facts->chain) {
    instance->parent = b->chain;
    instance->name = b->facts->chain->rule->chain.items[b->link].name;
  }
  const hd_rule *rule = hd_match_rule(cx, schedules, instance, is_top ? b->facts->layer : NULL, 0);
  const hd_recipe *recipe = hd_recipe_read(cx, schedules, instance, rule);
  *out_where = recipe->algorithm_where;
  instance->settings = recipe->settings;
  return recipe->algorithm;
}

// An instance that stands for the whole chain. Its children are replaced as they are expanded.
static hd_instance *start_chain(hd_context *cx, const hd_network *network, const hd_chain *chain) {
  hd_instance *instance = HD_NEW(cx, hd_instance);
  instance->name = "the chain";
  for (int i = 0; i < chain->anchors.count; i++) {
    HD_PUSH(cx, instance->children, chain->anchors.items[i]->definition);
    instance->children.items[i]->name = chain->rule->chain.items[i].name;
  }
  const hd_recipe *recipe = hd_recipe_read(cx, network->schedules, instance, chain->rule);
  if (recipe->algorithm || recipe->layouts.count)
    hd_raise_at(cx, chain->rule->where,
                "a chain has no algorithm or layout of its own; its links' rules give theirs");
  return instance;
}

static hd_func *func_for(hd_context *cx, builder *b, hd_value *value) {
  hd_func *func = hd_map_get(&b->funcs, value);
  if (func) return func;
  if (!value->is_constant)
    hd_map_put(cx, &b->kernel->slot_of, value->func, hd_facts_of_value(cx, b->network, value)->slot);
  if (value->is_constant && hd_shape_elements(&value->shape) == 1)
    hd_value_data(cx, value); // it becomes a literal
  hd_map_put(cx, &b->seen, value->func, value);
  return value->func;
}

static void list_stages(hd_context *cx, builder *b, const hd_instance *instance, const char *prefix,
                        hd_funcs *order) {
  HD_EACH (stage, instance->stages) {
    if (!hd_map_get(&b->paths, stage->func))
      hd_map_put(cx, &b->paths, stage->func, hd_format(cx, "%s%s", prefix, stage->name));
    hd_func_order(cx, stage->func, &b->seen, order);
  }
  HD_EACH (child, instance->children)
    list_stages(cx, b, *child, hd_format(cx, "%s%s.", prefix, (*child)->name), order);
}

static void make_output(hd_context *cx, hd_kernel *kernel, hd_func *func, hd_slot *slot) {
  hd_stage *stage = hd_map_get(&kernel->stage_of, func);
  stage->is_output = true;
  stage->placement = HD_ROOT;
  hd_map_put(cx, &kernel->slot_of, func, slot);
}

// Each element that is out of range is stored in one word, which the runtime looks at.
static void store_faults(hd_context *cx, builder *b, const hd_node *node, const hd_limit *limit) {
  hd_memory *word = hd_memory_create(cx, HD_I64, 1, NULL);
  word->alignment = sizeof(int64_t);
  word->fault_message = hd_format(cx, "%s: %s", hd_node_subject(cx, node), limit->message);
  hd_slot slot = {word, .strides = HD_ARRAY(cx, int64_t, limit->faults->axes.count)};
  make_output(cx, b->kernel, limit->faults, HD_COPY(cx, hd_slot, &slot, 1));
}

// The result of `node` that is written over `value`, or -1.
static int replacing_output(hd_context *cx, const builder *b, const hd_node *node, const hd_value *value) {
  const hd_value *result = hd_facts_of_value(cx, b->network, value)->replaced_by;
  for (int i = 0; result && i < node->outputs.count; i++)
    if (node->outputs.items[i] == result) return i;
  return -1;
}

// A copy that a launch of its own makes.
static hd_func *saved(hd_context *cx, builder *b, hd_func *func) {
  hd_func *copy = hd_func_create(cx, HD_FUNC_PURE, "saved", func->type, hd_domain_renew(cx, &func->axes));
  copy->body = hd_call(cx, func, copy->axes.vars);
  hd_map_put(cx, &b->seen, copy, copy);
  hd_stage_create(cx, b->kernel, copy, copy->name);
  hd_memory *memory = hd_memory_create(cx, func->type, hd_domain_points(&func->axes), NULL);
  make_output(cx, b->kernel, copy, hd_slot_create(cx, memory, func->axes.extents, NULL, func->axes.count));
  return copy;
}

static hd_instance *expand(hd_context *cx, builder *b, const hd_node *node) {
  hd_func **inputs = HD_ARRAY(cx, hd_func *, node->inputs.count);
  for (int i = 0; i < node->inputs.count; i++) {
    inputs[i] = func_for(cx, b, node->inputs.items[i]);
    if (b->saves_inputs && replacing_output(cx, b, node, node->inputs.items[i]) >= 0)
      inputs[i] = saved(cx, b, inputs[i]);
  }
  b->facts = hd_facts_of_node(b->network, node);
  b->keeps_f32 = node->definition->keeps_f32;
  if (b->facts->chain) {
    if (!b->chain) b->chain = start_chain(cx, b->network, b->facts->chain);
    for (b->link = 0; b->facts->chain->anchors.items[b->link] != node;) b->link++;
  }
  hd_instance *instance = hd_instantiate_as(
      cx, b->network->graph->library, node->op, inputs, node->inputs.count, &node->attributes,
      &(hd_chooser){choose_algorithm, b}, hd_fused_result_types(cx, b->network, node));
  for (int i = 0; i < node->inputs.count; i++) {
    int output = replacing_output(cx, b, node, node->inputs.items[i]);
    b->updates_in_place |= output >= 0;
    b->is_unsafe |=
        output >= 0 && !hd_may_overwrite(cx, instance, instance->outputs.items[output].func, inputs[i]);
  }
  if (b->facts->chain) b->chain->children.items[b->link] = instance;
  for (int i = 0; i < node->outputs.count; i++) {
    hd_func *result = instance->outputs.items[i].func;
    // A node that was asked for fewer bits may as well keep more.
    if (!node->is_retyped) hd_mark_rounding(cx, instance, result);
    hd_map_put(cx, &b->funcs, node->outputs.items[i], result);
  }

  hd_funcs order = {0};
  list_stages(cx, b, instance, b->facts->chain ? hd_format(cx, "%s.", instance->name) : "", &order);
  HD_VECTOR(const hd_limit *) limits = {0};
  HD_EACH (limit, instance->limits) {
    if (hd_is_constant_func(cx, limit->faults)) continue; // and so was tested when the node was made
    HD_PUSH(cx, limits, limit);
    hd_func_order(cx, limit->faults, &b->seen, &order);
  }
  HD_EACH (func, order) {
    const char *path = hd_map_get(&b->paths, *func);
    if ((*func)->kind != HD_FUNC_DATA && !hd_is_stand_in(*func))
      hd_stage_create(cx, b->kernel, *func, path ? path : (*func)->name);
  }
  HD_EACH (limit, limits) store_faults(cx, b, node, *limit);
  return instance;
}

static builder build(hd_context *cx, hd_network *network, hd_nodes nodes, bool saves_inputs) {
  hd_kernel *kernel = HD_NEW(cx, hd_kernel);
  *kernel = (hd_kernel){.target = network->schedules->target, .weights = &network->weights};
  builder b = {.network = network, .kernel = kernel, .saves_inputs = saves_inputs};
  HD_VECTOR(hd_instance *) instances = {0};
  HD_EACH (node, nodes) {
    hd_instance *instance = expand(cx, &b, *node);
    if (!b.facts->chain) HD_PUSH(cx, instances, instance);
  }
  if (b.chain) HD_PUSH(cx, instances, b.chain);
  HD_EACH (value, nodes.items[nodes.count - 1]->outputs)
    make_output(cx, kernel, hd_map_get(&b.funcs, *value), hd_facts_of_value(cx, network, *value)->slot);
  if (kernel->target->api == HD_CPU) hd_allow_flushing(cx, kernel, nodes, &b.funcs);
  HD_EACH (instance, instances) hd_recipe_apply(cx, network->schedules, kernel, *instance);
  hd_place_stages(cx, network->schedules, kernel);
  // Several threads that each compute an element would each update it.
  HD_EACH (stage, kernel->stages)
    b.is_unsafe |= b.updates_in_place && (*stage)->result->is_output && (*stage)->copies;
  return b;
}

// An update in place was decided from the op's definition, and its schedule may have chosen otherwise.
hd_kernel *hd_kernel_create(hd_context *cx, hd_network *network, hd_nodes nodes) {
  builder b = build(cx, network, nodes, false);
  return b.is_unsafe ? build(cx, network, nodes, true).kernel : b.kernel;
}
