#include "compiler/verify/original.h"

#include "compiler/import/layer.h"
#include "compiler/measure/live.h"

#include <string.h>

static hd_value *add_twin(hd_context *cx, hd_original *original, const hd_value *value, hd_node *producer) {
  hd_value *twin = HD_COPY(cx, hd_value, value, 1);
  twin->producer = producer;
  hd_map_put(cx, &original->twins, value, twin);
  if (value->variable) twin->variable = hd_map_get(&original->twins, value->variable);
  return twin;
}

static hd_values originals_of(hd_context *cx, hd_original *original, hd_values values) {
  hd_values twins = {0};
  HD_EACH (value, values) HD_PUSH(cx, twins, hd_original_of(cx, original, *value));
  return twins;
}

hd_original hd_original_create(hd_context *cx, const hd_graph *graph) {
  hd_original original = {.graph = hd_graph_create(cx, graph->library),
                          .aside = hd_graph_create(cx, graph->library)};
  original.graph->dynamic_cause = graph->dynamic_cause;
  HD_EACH (input, graph->inputs)
    HD_PUSH(cx, original.graph->inputs, (hd_port){input->name, add_twin(cx, &original, input->value, NULL)});
  HD_EACH (node, graph->nodes) {
    hd_node *twin = HD_COPY(cx, hd_node, *node, 1);
    twin->inputs = originals_of(cx, &original, (*node)->inputs);
    twin->outputs = (hd_values){0};
    HD_EACH (value, (*node)->outputs) HD_PUSH(cx, twin->outputs, add_twin(cx, &original, *value, twin));
    HD_PUSH(cx, original.graph->nodes, twin);
  }
  HD_EACH (output, graph->outputs)
    hd_graph_output(cx, original.graph, output->name, hd_original_of(cx, &original, output->value));
  original.graph->block = graph->block;
  HD_EACH (step, graph->steps) {
    hd_flow_step twin = *step;
    if (step->condition) twin.condition = hd_original_of(cx, &original, step->condition);
    if (step->trips) twin.trips = hd_original_of(cx, &original, step->trips);
    HD_PUSH(cx, original.graph->steps, twin);
  }
  return original;
}

// ---- Fixing sizes ----

static hd_bindings attributes_in_run(hd_context *cx, const hd_bindings *attributes, const int32_t *words) {
  hd_bindings fixed = {0};
  HD_EACH (attribute, *attributes) {
    hd_binding it = *attribute;
    if (words && it.value.kind == HD_INTEGERS) {
      int64_t *integers = HD_ARRAY(cx, int64_t, it.value.count);
      for (int i = 0; i < it.value.count; i++) integers[i] = hd_size_in_run(cx, it.value.integers[i], words);
      it.value.integers = integers;
    }
    HD_PUSH(cx, fixed, it);
  }
  return fixed;
}

static void fix_value(hd_context *cx, hd_original *original, hd_value *twin) {
  hd_map_put(cx, &original->live_shapes, twin, HD_COPY(cx, hd_shape, &twin->shape, 1));
  twin->shape = hd_shape_in_run(cx, twin->shape, original->words);
  twin->formulas = NULL;
  twin->func = hd_func_create(cx, HD_FUNC_INPUT, "tensor", twin->type,
                              hd_domain_create(cx, "i", twin->shape.dims, twin->shape.rank));
}

static void fix_node(hd_context *cx, hd_original *original, hd_node *twin) {
  hd_map_put(cx, &original->live_attributes, twin, HD_COPY(cx, hd_bindings, &twin->attributes, 1));
  twin->attributes = attributes_in_run(cx, &twin->attributes, original->words);
  HD_EACH (value, twin->outputs) fix_value(cx, original, *value);
  if (hd_gives_nothing(twin)) return;
  hd_func **inputs = HD_ARRAY(cx, hd_func *, twin->inputs.count);
  for (int i = 0; i < twin->inputs.count; i++) inputs[i] = twin->inputs.items[i]->func;
  hd_subject_push(cx, hd_format(cx, "the reference of %s", hd_node_subject(cx, twin)));
  twin->definition = hd_instantiate(cx, original->graph->library, twin->op, inputs, twin->inputs.count,
                                    &twin->attributes, NULL);
  for (int i = 0; i < twin->outputs.count; i++) {
    const hd_domain *axes = &twin->definition->outputs.items[i].func->axes;
    const hd_shape *shape = &twin->outputs.items[i]->shape;
    if (memcmp(axes->extents, shape->dims, (size_t)shape->rank * sizeof *shape->dims) != 0)
      hd_raise(cx, HD_INVALID, "it has the shape %s, and the plan's result has %s",
               hd_sizes_text(cx, axes->extents, axes->count), hd_shape_text(cx, shape));
  }
  hd_subject_pop(cx);
}

void hd_original_fix(hd_context *cx, hd_original *original, const int32_t *words) {
  if (!hd_sizes_of(cx)->variables.count) return;
  original->words = words;
  HD_EACH (input, original->graph->inputs) fix_value(cx, original, input->value);
  HD_EACH (node, original->graph->nodes) fix_node(cx, original, *node);
  HD_EACH (node, original->aside->nodes) fix_node(cx, original, *node);
}

// ---- Asking ----

hd_value *hd_original_of(hd_context *cx, hd_original *original, hd_value *value) {
  if (value->is_constant) return value;
  hd_value *twin = hd_map_get(&original->twins, value);
  if (twin) return twin;
  const hd_node *node = value->producer;
  HD_ASSERT(cx, node);
  hd_values inputs = originals_of(cx, original, node->inputs);
  hd_bindings attributes = attributes_in_run(cx, &node->attributes, original->words);
  hd_values results =
      hd_graph_apply_op(cx, original->aside, node->name, node->op, inputs.items, inputs.count, &attributes);
  for (int i = 0; i < results.count; i++) {
    hd_map_put(cx, &original->twins, node->outputs.items[i], results.items[i]);
    if (!results.items[i]->producer) continue;
    hd_map_put(cx, &original->live_shapes, results.items[i], &node->outputs.items[i]->shape);
    hd_map_put(cx, &original->live_attributes, results.items[i]->producer, &node->attributes);
  }
  return hd_map_get(&original->twins, value);
}

bool hd_gives_nothing(const hd_node *node) {
  HD_EACH (value, node->outputs)
    if (hd_shape_elements(&(*value)->shape)) return false;
  return true;
}

const char *hd_layer_of(const hd_node *node) {
  return node && node->name ? node->name : "";
}
