// Comparing with the tensors that the training framework computed. These catch what the kernels' own check
// cannot: a model that was exported or imported wrongly, such as with transposed weights.
#include "compiler/verify/verifier.h"

#include <math.h>
#include <string.h>

// Bounds on the searches for an explanation.
enum { MOST_ORDERED_AXES = 6, MOST_SUSPECTS = 64 };
#define MOST_SEARCH_WORK 2e10

typedef struct {
  hd_verifier *v;
  hd_map wanted; // from values to the user's tensors for them
  hd_map agreed; // values
} judge;

// ---- Orders of axes ----

// The axes longer than 1, outermost first.
typedef struct {
  int count, axes[HD_MAX_RANK];
} order;

static order own_order(const hd_shape *shape) {
  order o = {0};
  for (int axis = 0; axis < shape->rank; axis++)
    if (shape->dims[axis] != 1) o.axes[o.count++] = axis;
  return o;
}

static void swap(int *a, int *b) {
  int first = *a;
  *a = *b;
  *b = first;
}

// The next in dictionary order; false after the last.
static bool advance(order *o) {
  int pivot = o->count - 2, larger = o->count - 1;
  while (pivot >= 0 && o->axes[pivot] > o->axes[pivot + 1]) pivot--;
  if (pivot < 0 || o->count > MOST_ORDERED_AXES) return false;
  while (o->axes[larger] < o->axes[pivot]) larger--;
  swap(&o->axes[pivot], &o->axes[larger]);
  for (int a = pivot + 1, b = o->count - 1; a < b; a++, b--) swap(&o->axes[a], &o->axes[b]);
  return true;
}

static bool gives_shape(order o, const hd_shape *ours, const hd_shape *theirs) {
  order other = own_order(theirs);
  for (int i = 0; i < o.count && o.count == other.count; i++)
    if (ours->dims[o.axes[i]] != theirs->dims[other.axes[i]]) return false;
  return o.count == other.count;
}

// All of our axes. Those of extent 1 stand where `like` has such axes, if it has our rank.
static void list_axes(order o, const hd_shape *ours, const hd_shape *like, int *out_axes) {
  if (like->rank != ours->rank || own_order(like).count != o.count) like = ours;
  for (int place = 0, next = 0, unit = 0; place < ours->rank; place++) {
    if (like->dims[place] != 1) {
      out_axes[place] = o.axes[next++];
      continue;
    }
    while (ours->dims[unit] != 1) unit++;
    out_axes[place] = unit++;
  }
}

static const char *order_text(hd_context *cx, order o, const hd_shape *ours, const hd_shape *like) {
  int axes[HD_MAX_RANK];
  hd_text text = {.cx = cx};
  list_axes(o, ours, like, axes);
  for (int place = 0; place < ours->rank; place++) hd_text_item(&text, hd_format(cx, "%d", axes[place]));
  return hd_format(cx, "(%s)", hd_text_string(&text));
}

// Reads `data`, whose axes lie in order `o`, as the elements of `value`.
static void read_in_order(hd_context *cx, const hd_value *value, order o, hd_dtype type, const void *data,
                          void *out) {
  int axes[HD_MAX_RANK];
  list_axes(o, &value->shape, &value->shape, axes);
  hd_view_of_slot views[] = {hd_dense_view(cx, value->type, &value->shape, NULL, out),
                             hd_dense_view(cx, type, &value->shape, axes, data)};
  hd_copy_view(&value->shape, views);
}

// ---- One tensor ----

static bool is_close(const judge *j, const hd_value *value, hd_difference difference) {
  return hd_is_float(value->type) ? difference.error <= hd_drift_limit(j->v, value->type)
                                  : !difference.comparison.differing;
}

static hd_difference differ(hd_context *cx, const judge *j, const hd_value *value, const void *theirs,
                            const void *ours) {
  // With a tolerance this tight, some value is sure to be listed where the error is too large.
  return hd_difference_of(cx, value, theirs, ours, hd_drift_limit(j->v, value->type) / 2, value->type);
}

// Leaves in `theirs` the user's tensor, in the order that came closest.
static hd_check_result compare(hd_context *cx, judge *j, hd_value *value, const hd_named_tensor *named,
                               void *theirs) {
  const hd_tensor *tensor = &named->tensor;
  const hd_shape *shape = &value->shape;
  const void *ours = hd_reference_of(cx, j->v->local, value);
  order o = own_order(shape), best = o;
  bool is_reordered = false, has_tried = false;
  double least = INFINITY;
  for (int turn = 0; !turn || advance(&o); turn++) {
    if (!gives_shape(o, shape, &tensor->shape)) continue;
    read_in_order(cx, value, o, tensor->type, tensor->data, theirs);
    hd_difference difference = differ(cx, j, value, theirs, ours);
    // Where no order fits, one is closest by chance alone, and the first is the likeliest.
    if (has_tried && !(difference.error < least / 2 || is_close(j, value, difference))) continue;
    has_tried = true;
    least = difference.error;
    best = o;
    is_reordered = turn > 0;
    if (is_close(j, value, difference)) break;
  }
  read_in_order(cx, value, best, tensor->type, tensor->data, theirs);
  hd_difference difference = differ(cx, j, value, theirs, ours);
  if (is_reordered && !is_close(j, value, difference)) { // it may be a reshape, and no transpose
    void *flat = hd_scratch_for(cx, j->v->whole, value);
    read_in_order(cx, value, own_order(shape), tensor->type, tensor->data, flat);
    if (is_close(j, value, differ(cx, j, value, flat, ours))) {
      best = own_order(shape);
      difference = differ(cx, j, value, memcpy(theirs, flat, hd_value_bytes(value)), ours);
    }
  }
  hd_check_result result = {.error = difference.error, .drift = difference.error, .details = ""};
  if (!is_close(j, value, difference)) {
    result.verdict = HD_DEPARTS;
    result.details = hd_difference_print(cx, value, difference);
  } else if (!gives_shape(best, shape, &tensor->shape)) {
    result.verdict = HD_REORDERED;
    result.details = hd_format(cx, "it matches but for its shape: it is %s, and Heddle's is %s",
                               hd_format_list(cx, tensor->shape.dims, tensor->shape.rank),
                               hd_format_list(cx, shape->dims, shape->rank));
  } else if (is_reordered) {
    result.verdict = HD_REORDERED;
    result.details =
        hd_format(cx, "it matches but for the order of its axes: it is Heddle's %s, transposed by %s",
                  hd_format_list(cx, shape->dims, shape->rank), order_text(cx, best, shape, &tensor->shape));
  }
  return result;
}

// ---- Blaming weights ----

// The nodes between a value and the tensors that agreed, nearest first.
static hd_nodes find_suspects(hd_context *cx, judge *j, const hd_value *value, hd_map *seen) {
  hd_nodes suspects = {0};
  HD_PUSH(cx, suspects, value->producer);
  hd_map_put(cx, seen, value->producer, j);
  for (int i = 0; i < suspects.count; i++) {
    HD_EACH (input, suspects.items[i]->inputs) {
      hd_node *producer = (*input)->producer;
      if (!producer || hd_map_get(&j->agreed, *input) || hd_map_get(seen, producer) ||
          suspects.count == MOST_SUSPECTS)
        continue;
      hd_map_put(cx, seen, producer, j);
      HD_PUSH(cx, suspects, producer);
    }
  }
  return suspects;
}

// A filter that is turned by half a circle, as between convolution and correlation.
static void flip_window(hd_context *cx, const hd_value *weights, const void *data, void *out) {
  hd_view_of_slot views[] = {hd_dense_view(cx, weights->type, &weights->shape, NULL, out),
                             hd_dense_view(cx, weights->type, &weights->shape, NULL, data)};
  hd_slot *slot = HD_COPY(cx, hd_slot, views[1].slot, 1);
  for (int axis = 2; axis < weights->shape.rank; axis++) {
    slot->offset += (weights->shape.dims[axis] - 1) * slot->strides[axis];
    slot->strides[axis] = -slot->strides[axis];
  }
  views[1].slot = slot;
  hd_copy_view(&weights->shape, views);
}

typedef struct {
  hd_value *value;
  const void *theirs;
  double work, work_left; // of one trial, and of all
} search;

static bool agrees_with(hd_context *cx, judge *j, search *s, hd_value *weights, const void *other) {
  hd_evaluation *local = j->v->local;
  s->work_left -= s->work;
  hd_map_put(cx, &local->given, weights, other);
  bool agrees = is_close(j, s->value, differ(cx, j, s->value, s->theirs, hd_recompute(cx, local, s->value)));
  hd_map_put(cx, &local->given, weights, hd_value_data(cx, weights));
  hd_forget_computed(local);
  return agrees;
}

// What change to the weights makes the value agree, or NULL.
static const char *try_weights(hd_context *cx, judge *j, search *s, hd_value *weights) {
  order o = own_order(&weights->shape);
  if (o.count < 2) return NULL;
  void *other = hd_scratch_for(cx, j->v->whole, weights);
  while (s->work_left > 0 && advance(&o)) {
    read_in_order(cx, weights, o, weights->type, hd_value_data(cx, weights), other);
    if (!agrees_with(cx, j, s, weights, other)) continue;
    return o.count == 2 ? "are transposed"
                        : hd_format(cx, "are transposed: the file has their axes in the order %s",
                                    order_text(cx, o, &weights->shape, &weights->shape));
  }
  if (weights->shape.rank < 3 || s->work_left <= 0) return NULL;
  flip_window(cx, weights, hd_value_data(cx, weights), other);
  return agrees_with(cx, j, s, weights, other) ? "are flipped along their window's axes" : NULL;
}

static void blame_weights(hd_context *cx, judge *j, hd_value *value, const void *theirs,
                          hd_check_result *result) {
  hd_evaluation *local = j->v->local;
  hd_nodes suspects = find_suspects(cx, j, value, &local->doubted);
  search s = {value, theirs, .work_left = MOST_SEARCH_WORK};
  HD_EACH (node, suspects) s.work += hd_work_of(cx, *node);
  hd_forget_computed(local);
  const char *cause = NULL;
  HD_EACH (node, suspects) {
    HD_EACH (input, (*node)->inputs) {
      if (cause || !(*input)->is_constant || !(cause = try_weights(cx, j, &s, *input))) continue;
      result->layer = hd_layer_of(*node);
      result->details =
          hd_format(cx, "%s; it would agree, but the weights %s of layer \"%s\" %s", result->details,
                    hd_format_list(cx, (*input)->shape.dims, (*input)->shape.rank), result->layer, cause);
    }
  }
  local->doubted = (hd_map){0};
  const char *farthest = hd_layer_of(suspects.items[suspects.count - 1]);
  if (!cause && strcmp(farthest, result->layer) != 0)
    result->details =
        hd_format(cx, "%s; no tensor is given for the layers back to \"%s\"%s, so it may be one of those",
                  result->details, farthest, suspects.count == MOST_SUSPECTS ? " and beyond" : "");
}

// If the reference alone gives their tensor, the model is right, and the device's values have drifted.
static void find_cause(hd_context *cx, judge *j, hd_value *value, const void *theirs,
                       hd_check_result *result) {
  if (is_close(j, value, differ(cx, j, value, theirs, hd_reference_of(cx, j->v->whole, value))))
    result->details = hd_format(
        cx, "%s; the reference does agree with it, so the model is right, and this is the kernels' drift",
        result->details);
  else
    blame_weights(cx, j, value, theirs, result);
}

// ---- All of them ----

static void add_name(hd_context *cx, hd_map *names, const char *name, hd_value *value) {
  if (name) hd_map_put(cx, names, name, value);
}

// A port's name wins over a tensor's, and that over a layer's. Among equals the last does, as in a layer that
// works in place.
static hd_map values_by_name(hd_context *cx, const hd_graph *graph) {
  hd_map names = {.by_text = true};
  HD_EACH (node, graph->nodes) add_name(cx, &names, (*node)->name, (*node)->outputs.items[0]);
  HD_EACH (node, graph->nodes) {
    HD_EACH (input, (*node)->inputs)
      if ((*input)->is_constant) add_name(cx, &names, (*input)->name, *input);
    HD_EACH (output, (*node)->outputs) add_name(cx, &names, (*output)->name, *output);
  }
  HD_EACH (port, graph->inputs) add_name(cx, &names, port->name, port->value);
  HD_EACH (port, graph->outputs) add_name(cx, &names, port->name, port->value);
  return names;
}

static bool is_port(const hd_graph *graph, const hd_value *value) {
  if (graph->dynamic_cause) return false; // a segment's ports are hidden
  HD_EACH (port, graph->outputs)
    if (port->value == value) return true;
  return !value->producer && !value->is_constant;
}

typedef HD_VECTOR(const hd_named_tensor *) named_tensors;

typedef struct {
  hd_check_results results;
  int fault;
} findings;

// `node` computes the value, or reads it if it is a constant.
static void judge_value(hd_context *cx, judge *j, hd_value *value, const hd_node *node, findings *f) {
  named_tensors *tensors = hd_map_get(&j->wanted, value);
  if (!tensors) return;
  HD_EACH (each, *tensors) {
    const hd_shape *shape = &(*each)->tensor.shape;
    void *theirs = hd_scratch_for(cx, j->v->whole, value);
    bool is_comparable = hd_shape_elements(shape) == hd_shape_elements(&value->shape);
    hd_check_result result = {.verdict = HD_DEPARTS, .error = INFINITY, .drift = INFINITY};
    if (is_comparable)
      result = compare(cx, j, value, *each, theirs);
    else
      result.details =
          hd_format(cx, "its shape is %s, and Heddle's is %s", hd_format_list(cx, shape->dims, shape->rank),
                    hd_format_list(cx, value->shape.dims, value->shape.rank));
    result.name = (*each)->name;
    result.layer = hd_layer_of(node);
    result.is_interpreted = !j->v->local->has_compiled;
    // Frameworks order the axes of hidden tensors as they please, but a caller sees those of an output.
    bool is_fault = result.verdict == HD_DEPARTS ||
                    (result.verdict == HD_REORDERED && is_port(j->v->original.graph, value));
    if (result.verdict != HD_DEPARTS) hd_map_put(cx, &j->agreed, value, value);
    if (is_fault && f->fault < 0) {
      f->fault = f->results.count;
      if (result.verdict == HD_DEPARTS && is_comparable && value->producer)
        find_cause(cx, j, value, theirs, &result);
    }
    HD_PUSH(cx, f->results, result);
    hd_forget_computed(j->v->whole);
  }
  tensors->count = 0;
}

hd_check_results hd_judge_expected(hd_context *cx, hd_verifier *v, bool *is_judged, int *out_fault) {
  const hd_graph *graph = v->original.graph;
  hd_map names = values_by_name(cx, graph);
  judge j = {.v = v};
  for (int i = 0; i < v->options->expected_count; i++) {
    const hd_named_tensor *named = &v->options->expected[i];
    const hd_value *value = hd_map_get(&names, named->name);
    if (!value || is_judged[i]) continue;
    // The captured run followed no steps.
    if (value->variable || (value->producer && value->producer->block)) continue;
    is_judged[i] = true;
    if (!hd_map_get(&j.wanted, value)) hd_map_put(cx, &j.wanted, value, HD_NEW(cx, named_tensors));
    named_tensors *list = hd_map_get(&j.wanted, value);
    HD_PUSH(cx, *list, named);
  }

  findings f = {.fault = -1};
  HD_EACH (port, graph->inputs) judge_value(cx, &j, port->value, NULL, &f);
  HD_EACH (node, graph->nodes) {
    HD_EACH (input, (*node)->inputs) judge_value(cx, &j, *input, *node, &f);
    HD_EACH (output, (*node)->outputs) judge_value(cx, &j, *output, *node, &f);
    if (hd_map_get(&v->local->given, (*node)->outputs.items[0])) hd_forget_computed(v->local);
  }
  HD_EACH (port, graph->outputs) judge_value(cx, &j, port->value, NULL, &f);
  *out_fault = f.fault;
  return f.results;
}
