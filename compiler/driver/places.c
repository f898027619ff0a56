// Stored records are found by the strings made here, so their spelling must not change.
#include "compiler/driver/places.h"

#include <string.h>

#include "compiler/ir/sizes.h"
#include "compiler/lang/library.h"
#include "compiler/lang/op_file.h"

const char *hd_record_device(hd_context *cx, const hd_target *target, hd_precision precision) {
  const char *plural = target->units == 1 ? "" : "s", *arithmetic = hd_precision_name(precision);
  if (target->api == HD_CPU)
    return hd_format(cx, "cpu %s, %d-bit vectors, %d thread%s, %s", target->arch, 8 * target->vector_bytes,
                     target->units, plural, arithmetic);
  if (target->api == HD_CUDA)
    return hd_format(cx, "cuda sm_%d, %d multiprocessor%s, %s", target->sm, target->units, plural,
                     arithmetic);
  return hd_format(cx, "opencl %s, %d compute unit%s, %s", target->is_gpu ? "GPU" : "CPU", target->units,
                   plural, arithmetic);
}

// ---- Keys ----

// A list of equal integers is written as one of them.
static const char *attribute_text(hd_context *cx, hd_constant value) {
  if (value.kind == HD_WORD) return value.word;
  bool is_uniform = value.kind == HD_INTEGERS && value.count;
  for (int i = 1; is_uniform && i < value.count; i++) is_uniform = value.integers[i] == value.integers[0];
  return hd_constant_print(cx, is_uniform ? hd_constant_integer(cx, value.integers[0]) : value);
}

// "3", "1..512", or "1..512@64" in a GPU's plan for the tier of that size.
static const char *extent_text(hd_context *cx, int64_t size) {
  long long least = hd_least_size(cx, size), most = hd_capacity(cx, size);
  if (least == most) return hd_format(cx, "%lld", most);
  bool is_aimed = false;
  HD_EACH (variable, hd_sizes_of(cx)->variables) is_aimed |= (*variable)->typical < (*variable)->var->hi;
  return hd_format(cx, is_aimed ? "%lld..%lld@%lld" : "%lld..%lld", least, most,
                   (long long)hd_typical_size(cx, size));
}

static const char *tensor_text(hd_context *cx, const hd_value *value) {
  hd_text text = {.cx = cx};
  hd_text_add(&text, "%s%s[", value->is_constant ? "const " : "", hd_dtype_name(value->type));
  for (int axis = 0; axis < value->shape.rank; axis++)
    hd_text_add(&text, "%s%s", axis ? "x" : "", extent_text(cx, value->shape.dims[axis]));
  hd_text_add(&text, "]");
  return hd_text_string(&text);
}

// "conv(f32[1x3x8x8], const f32[4x3x3x3], stride=2)", without the attributes that have their defaults.
static const char *signature_of(hd_context *cx, const hd_node *node) {
  hd_text arguments = {.cx = cx};
  HD_EACH (input, node->inputs) hd_text_item(&arguments, tensor_text(cx, *input));
  HD_EACH (each, node->op->attributes) {
    const hd_syntax *declared = *each;
    const hd_constant *given = hd_bindings_find(&node->attributes, declared->text);
    if (!given) continue;
    const char *value = attribute_text(cx, *given);
    if (declared->kind != HD_SYNTAX_KEYWORD || strcmp(value, hd_syntax_print(cx, declared->items[0])) != 0)
      hd_text_item(&arguments, hd_format(cx, "%s=%s", declared->text, value));
  }
  return hd_format(cx, "%s(%s)", hd_op_name(node->op), hd_text_string(&arguments));
}

// What inlines into an anchor's loads depends on layouts, which a record may change, so it is left out. So
// are fused copies, which change no code.
static const char *key_of(hd_context *cx, const hd_network *network, hd_nodes nodes, const hd_node *main) {
  const hd_node_facts *facts = hd_facts_of_node(network, main);
  const hd_node *first = facts->is_anchor ? main : nodes.items[0];
  hd_text key = {.cx = cx};
  hd_text_add(&key, "%s", signature_of(cx, first));
  const hd_op *copy = hd_op_for_role(network->graph->library, HD_ROLE_COPY);
  HD_EACH (node, nodes)
    if (*node != first && (*node)->op != copy &&
        (!facts->is_anchor || hd_facts_of_node(network, *node)->is_attached))
      hd_text_add(&key, " + %s", hd_op_name((*node)->op));
  hd_dtype type = nodes.items[nodes.count - 1]->outputs.items[0]->type;
  if (!first->inputs.count || type != first->inputs.items[0]->type)
    hd_text_add(&key, " -> %s", hd_dtype_name(type));
  HD_EACH (rule, network->schedules->rules)
    if (facts->layer && (*rule)->layer && strcmp((*rule)->layer, facts->layer) == 0)
      return hd_format(cx, "%s in layer %s", hd_text_string(&key), facts->layer);
  return hd_text_string(&key);
}

// ---- Places ----

static hd_place chain_place(hd_context *cx, hd_places places, const hd_map *numbers,
                            const hd_instance *chain) {
  hd_place place = {0};
  hd_text key = {.cx = cx};
  HD_EACH (link, chain->children) {
    const int *number = hd_map_get(numbers, *link);
    if (!number || place.link_count == HD_MAX_LINKS) return (hd_place){0};
    hd_text_add(&key, "%s%s", place.link_count ? " > " : "", places.items[*number].key);
    place.links[place.link_count++] = *number;
  }
  place.key = hd_text_string(&key);
  place.node = places.items[place.links[0]].node;
  return place;
}

hd_places hd_find_places(hd_context *cx, hd_graph *graph, const hd_schedules *schedules) {
  hd_schedules *surveyor = hd_schedules_with(cx, schedules, (hd_places){0}, NULL);
  surveyor->choosing->is_surveying = true;
  hd_network *network = hd_arrange_network(cx, graph, surveyor);
  hd_places places = {0};
  hd_map numbers = {0}; // by definition
  HD_EACH (last, graph->nodes) {
    hd_nodes nodes = hd_kernel_nodes(cx, network, *last);
    if (!nodes.count) continue;
    hd_node *main = hd_main_node(network, nodes);
    hd_map_put(cx, &numbers, main->definition, HD_COPY(cx, int, &places.count, 1));
    HD_PUSH(cx, places, (hd_place){.key = key_of(cx, network, nodes, main), .node = main});
  }
  HD_EACH (chain, surveyor->choosing->chains) {
    hd_place place = chain_place(cx, places, &numbers, *chain);
    if (place.key) HD_PUSH(cx, places, place);
  }
  return places;
}

hd_schedules *hd_schedules_with(hd_context *cx, const hd_schedules *schedules, hd_places places,
                                hd_choices *choices) {
  hd_schedules *copy = HD_COPY(cx, hd_schedules, schedules, 1);
  copy->choosing = HD_NEW(cx, hd_choosing);
  for (int i = 0; i < places.count; i++) {
    const hd_place *place = &places.items[i];
    if (place->link_count)
      choices[place->links[0]].chains[place->link_count] = &choices[i];
    else
      hd_map_put(cx, &copy->choosing->by_definition, place->node->definition, &choices[i]);
  }
  return copy;
}
