// A kernel fuses several layers. Ending it after each in turn shows which one brings the fault.
#include "compiler/verify/verifier.h"

#include <string.h>

#include "compiler/lang/library.h"
#include "compiler/measure/live.h"

enum { MOST_TRIALS = 12 };

typedef struct {
  hd_verifier *v;
  hd_graph *graph;
  HD_VECTOR(hd_tensor) inputs;
  hd_map copies; // from originals
  bool is_live;  // it has the sizes that vary, and not their values in the run
} cutter;

// ---- Cutting ----

// The order of a value's axes in the device's memory, and its inverse. False for the model's own order.
static bool find_order(const cutter *c, const hd_value *value, int64_t *out_order, int64_t *out_inverse) {
  const int *order = hd_map_get(&c->v->orders, value);
  bool is_moved = false;
  for (int place = 0; order && place < value->shape.rank; place++) {
    out_order[place] = order[place];
    out_inverse[order[place]] = place;
    is_moved |= order[place] != place;
  }
  return is_moved;
}

static hd_value *transposed(hd_context *cx, cutter *c, hd_value *value, const int64_t *order,
                            const int64_t *inverse) {
  hd_bindings attributes = {0};
  HD_PUSH(cx, attributes, (hd_binding){"order", hd_constant_integers(cx, order, value->shape.rank)});
  HD_PUSH(cx, attributes, (hd_binding){"inverse", hd_constant_integers(cx, inverse, value->shape.rank)});
  const hd_op *op = hd_op_for_role(c->graph->library, HD_ROLE_PERMUTE);
  return hd_graph_apply_op(cx, c->graph, "layout", op, &value, 1, &attributes).items[0];
}

static hd_value *add_input(hd_context *cx, cutter *c, const hd_value *value, const void *data) {
  const char *name = hd_format(cx, "x%d", c->inputs.count);
  int64_t order[HD_MAX_RANK], inverse[HD_MAX_RANK];
  hd_tensor tensor = {value->type, value->shape, data, hd_value_bytes(value)};
  const hd_shape *own = c->is_live ? hd_map_get(&c->v->original.live_shapes, value) : &value->shape;
  hd_shape shape = *own;
  bool is_moved = find_order(c, value, order, inverse);
  if (is_moved) {
    for (int place = 0; place < value->shape.rank; place++) {
      tensor.shape.dims[place] = value->shape.dims[order[place]];
      shape.dims[place] = own->dims[order[place]];
    }
    tensor.data = hd_buffer_create(cx, tensor.size);
    hd_view_of_slot views[] = {
        hd_dense_view(cx, value->type, &value->shape, hd_map_get(&c->v->orders, value), tensor.data),
        hd_dense_view(cx, value->type, &value->shape, NULL, data)};
    hd_copy_view(&value->shape, views);
  }
  HD_PUSH(cx, c->inputs, tensor);
  hd_value *input = hd_graph_input(cx, c->graph, name, tensor.type, &shape);
  return is_moved ? transposed(cx, c, input, inverse, order) : input;
}

static hd_value *copy_of(hd_context *cx, cutter *c, hd_value *value, bool is_result) {
  if (value->is_constant) return value;
  if (hd_map_get(&c->copies, value)) return hd_map_get(&c->copies, value);
  const void *stored = hd_map_get(&c->v->local->given, value);
  const hd_node *node = value->producer;
  if (!node || (stored && !is_result)) {
    hd_map_put(cx, &c->copies, value, add_input(cx, c, value, stored));
    return hd_map_get(&c->copies, value);
  }
  hd_values inputs = {0};
  HD_EACH (input, node->inputs) HD_PUSH(cx, inputs, copy_of(cx, c, *input, false));
  const hd_bindings *attributes =
      c->is_live ? hd_map_get(&c->v->original.live_attributes, node) : &node->attributes;
  hd_values outputs =
      hd_graph_apply_op(cx, c->graph, node->name, node->op, inputs.items, inputs.count, attributes);
  if (outputs.items[0]->producer) outputs.items[0]->producer->engine = node->engine;
  for (int i = 0; i < outputs.count; i++)
    hd_map_put(cx, &c->copies, node->outputs.items[i], outputs.items[i]);
  return hd_map_get(&c->copies, value);
}

static bool has_layer(const hd_graph *graph, const char *layer) {
  HD_EACH (node, graph->nodes)
    if (strcmp(hd_layer_of(*node), layer) == 0) return true;
  return false;
}

static hd_source without_other_layers(hd_context *cx, const hd_source *source, const hd_graph *graph) {
  hd_schedule_file *file = hd_schedule_file_parse(cx, source);
  int kept = 0;
  HD_EACH (rule, file->rules)
    if (!(*rule)->layer || has_layer(graph, (*rule)->layer)) file->rules.items[kept++] = *rule;
  file->rules.count = kept;
  return (hd_source){source->path, hd_schedule_file_print(cx, file)};
}

// The kernel that counts a size is no part of the cut, so that size is given too.
static void add_sizes(hd_context *cx, cutter *c) {
  HD_EACH (each, hd_sizes_of(cx)->variables) {
    hd_size_variable *variable = *each;
    if (variable->definition) continue;
    variable->counted_by = NULL;
    hd_shape shape = hd_shape_to_carry(hd_size_from(cx, variable->var));
    hd_graph_input(cx, c->graph, variable->var->name, HD_I32, &shape);
    HD_PUSH(cx, c->inputs,
            (hd_tensor){.type = HD_I32, .shape = hd_shape_in_run(cx, shape, c->v->original.words)});
  }
}

hd_cut hd_cut_out(hd_context *cx, hd_verifier *v, hd_values results) {
  cutter c = {.v = v,
              .graph = hd_graph_create(cx, v->original.graph->library),
              .is_live = hd_sizes_of(cx)->variables.count > 0};
  add_sizes(cx, &c);
  HD_EACH (result, results) {
    hd_value *copy = copy_of(cx, &c, *result, true);
    int64_t order[HD_MAX_RANK], inverse[HD_MAX_RANK];
    if (find_order(&c, *result, order, inverse)) copy = transposed(cx, &c, copy, order, inverse);
    hd_graph_output(cx, c.graph, hd_format(cx, "y%d", c.graph->outputs.count), copy);
  }
  hd_cut cut = {.graph = c.graph, .inputs = c.inputs.items};
  const hd_source *files = v->lowered.network->schedules->user_files;
  for (int i = 0; i < v->settings.schedule_count; i++)
    HD_PUSH(cx, cut.schedules, without_other_layers(cx, &files[i], c.graph));
  return cut;
}

// ---- Trying cuts ----

typedef struct {
  hd_verifier *whole;
  hd_values results;
  hd_verdict verdict;
  bool has_fault;
} trial;

static void run_trial(hd_context *cx, void *state) {
  trial *t = state;
  hd_cut cut = hd_cut_out(cx, t->whole, t->results);
  hd_verifier v = {t->whole->model, t->whole->settings, t->whole->options, .referee = t->whole->referee};
  v.settings.schedules = cut.schedules.items;
  v.settings.schedule_count = cut.schedules.count;
  v.settings.progress = NULL;
  hd_capture_run(cx, &v, cut.graph, cut.inputs);
  HD_EACH (kernel, v.lowered.kernels) t->has_fault |= hd_judge_kernel(cx, &v, kernel).verdict == t->verdict;
}

// A cut that its rules do not fit shows nothing.
static bool has_fault(hd_context *cx, hd_verifier *v, hd_values results, hd_verdict verdict) {
  trial t = {v, results, verdict, false};
  hd_sizes sizes = *hd_sizes_of(cx);
  hd_status_free(hd_protect(cx, run_trial, &t));
  *hd_sizes_of(cx) = sizes;
  return t.has_fault;
}

// The original nodes that a kernel computes, producers first.
static void list_nodes(hd_context *cx, hd_verifier *v, hd_node *node, hd_map *seen, hd_nodes *nodes) {
  if (!node || hd_map_get(seen, node)) return;
  hd_map_put(cx, seen, node, node);
  HD_EACH (input, node->inputs)
    if (!hd_map_get(&v->local->given, *input)) list_nodes(cx, v, (*input)->producer, seen, nodes);
  HD_PUSH(cx, *nodes, node);
}

static hd_fault isolate(hd_context *cx, hd_verifier *v, const hd_lowered_kernel *kernel,
                        hd_check_result *result) {
  hd_fault fault = {0};
  HD_EACH (value, kernel->nodes.items[kernel->nodes.count - 1]->outputs)
    HD_PUSH(cx, fault.results, hd_original_of(cx, &v->original, *value));
  fault.is_reproduced = has_fault(cx, v, fault.results, result->verdict);
  if (!fault.is_reproduced || result->verdict != HD_DEPARTS) return fault;

  hd_nodes nodes = {0}, ends = {0}; // the last node of each layer
  list_nodes(cx, v, fault.results.items[0]->producer, &(hd_map){0}, &nodes);
  for (int i = 0; i + 1 < nodes.count; i++)
    if (strcmp(hd_layer_of(nodes.items[i]), hd_layer_of(nodes.items[i + 1])) != 0)
      HD_PUSH(cx, ends, nodes.items[i]);
  for (int i = 0; i < ends.count; i++) {
    if (i == MOST_TRIALS) return fault;
    if (!has_fault(cx, v, ends.items[i]->outputs, HD_DEPARTS)) continue;
    fault.results = ends.items[i]->outputs;
    break;
  }
  result->layer = hd_layer_of(fault.results.items[0]->producer);
  return fault;
}

// A reproducer is for one shape, so what counts in the end is whether the fault shows there.
hd_fault hd_isolate_fault(hd_context *cx, hd_verifier *v, const hd_lowered_kernel *kernel,
                          hd_check_result *result) {
  hd_fault fault = isolate(cx, v, kernel, result);
  if (!v->original.words) return fault;
  *hd_sizes_of(cx) = (hd_sizes){0};
  bool is_live_fault = fault.is_reproduced;
  fault.is_reproduced = has_fault(cx, v, fault.results, result->verdict);
  fault.needs_live_sizes = is_live_fault && !fault.is_reproduced;
  return fault;
}
