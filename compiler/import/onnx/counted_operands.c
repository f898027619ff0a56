#include "compiler/import/onnx/counted_operands.h"

#include <math.h>
#include <string.h>

#include "compiler/graph/bounds.h"
#include "compiler/graph/counts.h"
#include "compiler/graph/formulas.h"
#include "compiler/graph/room.h"
#include "compiler/import/flow.h"

enum { MOST_ELEMENTS = 2 * HD_MAX_RANK, MOST_CAPACITY = 1 << 28 };

typedef struct {
  double least, most;
} range;

// The operator treats all that lies beyond these as it does them.
static range range_that_matters(const hd_onnx_node *node, int input) {
  const hd_domain *data = &node->inputs[0]->func->axes;
  double longest = 0;
  for (int axis = 0; axis < data->count; axis++) longest = fmax(longest, (double)data->extents[axis]);
  if (!strcmp(node->row->name, "Slice") && (input == 1 || input == 2)) return (range){-longest - 1, longest};
  if (!strcmp(node->row->name, "TopK")) return (range){-1, longest + 1};
  return (range){-INFINITY, INFINITY};
}

static hd_value *element_of(hd_layer *layer, hd_value *operand, int64_t at) {
  hd_value *list = hd_layer_reshape(layer, operand, &(hd_shape){1, {hd_value_capacity(operand)}});
  return hd_layer_cast(layer, hd_layer_slice_axis(layer, list, 0, at, 1, 1), HD_I64);
}

// No variable is negative, so the count is how far the element is above the least that it can be.
static hd_value *count_element(hd_layer *layer, hd_value *element, int64_t least, int64_t most) {
  hd_context *cx = layer->cx;
  int64_t shift = least < 0 ? -least : 0;
  if (shift)
    element = hd_layer_apply(
        layer, "shifted_count", HD_INPUTS(element),
        HD_ATTRIBUTES(hd_layer_integer(layer, "shift", shift), hd_layer_integer(layer, "most", most)));
  int64_t count = hd_graph_count(cx, layer->graph, layer->name, element, least + shift, most + shift);
  return hd_layer_integers(layer, &(hd_shape){1, {1}}, (int64_t[]){hd_size_apply(cx, HD_SUB, count, shift)});
}

// Nothing bounds the length of speech that a voice predicts, for one. Such a size gets room for a guess, and
// a run that passes that is done again by a plan with more.
static hd_value *guess_room(hd_layer *layer, hd_value *operand, int64_t at, hd_element_bounds bounds) {
  hd_context *cx = layer->cx;
  int64_t room = hd_guessed_trips(cx), least = bounds.least >= 1 ? 1 : bounds.least >= 0 ? 0 : -1;
  if (room > MOST_CAPACITY) return NULL;
  hd_value *element = element_of(layer, operand, at);
  hd_layer_assume_room(layer, hd_layer_reshape(layer, element, &(hd_shape){0}), room, "elements");
  if (least < 0) {
    hd_value *sign = count_element(layer, element, -1, 0);
    int64_t size;
    hd_formula_size(cx, sign->formulas[0], &size);
    hd_require_of_sizes(cx, hd_size_compare(cx, HD_LE, 0, size),
                        "a size that comes from data must not be negative");
  }
  hd_value *counted = count_element(layer, element, least < 0 ? 0 : least, room);
  hd_graph_remember(cx, layer->graph, bounds.expression, counted);
  return counted;
}

// These make a tensor as large as they are told to. Others only rearrange one, which a guess would not suit.
static int most_guesses(const hd_onnx_node *node) {
  const char *name = node->row->name;
  if (!strcmp(name, "Resize")) return 2;
  return !strcmp(name, "Range") || !strcmp(name, "ConstantOfShape") || !strcmp(name, "Expand");
}

// NULL if it has no bound, and no guess is left.
static hd_value *size_for(hd_layer *layer, hd_value *operand, int64_t at, range matters, int *guesses_left) {
  hd_element_bounds bounds = hd_bounds_of_element(layer->cx, operand, at);
  int64_t size;
  if (!bounds.expression->reads && hd_formula_size(layer->cx, bounds.expression, &size))
    return hd_layer_integers(layer, &(hd_shape){1, {1}}, &size);
  hd_value *counted = hd_graph_recall(layer->graph, bounds.expression);
  if (counted) return counted;
  double least = fmin(fmax(bounds.least, matters.least), matters.most);
  double most = fmax(fmin(bounds.most, matters.most), matters.least);
  if (most > MOST_CAPACITY && *guesses_left) {
    --*guesses_left;
    return guess_room(layer, operand, at, bounds);
  }
  // Elsewhere than in those operators, a negative size has a meaning of its own.
  if (most - least > MOST_CAPACITY || most > MOST_CAPACITY || (least < 0 && isinf(matters.least)))
    return NULL;
  counted = count_element(layer, element_of(layer, operand, at), (int64_t)least, (int64_t)most);
  if (least == bounds.least && most == bounds.most)
    hd_graph_remember(layer->cx, layer->graph, bounds.expression, counted);
  return counted;
}

bool hd_onnx_count_operand(hd_onnx_node *node, const hd_value *operand) {
  int input = node->input_count - 1;
  while (input >= 0 && node->inputs[input] != operand) input--;
  if (input < 0 || (operand->type != HD_I64 && operand->type != HD_I32)) return false;
  int64_t count = hd_shape_elements(&operand->shape);
  if (count > MOST_ELEMENTS) return false;
  hd_value *sizes[MOST_ELEMENTS];
  int guesses_left = most_guesses(node);
  for (int64_t at = 0; at < count; at++)
    if (!(sizes[at] =
              size_for(node->layer, node->inputs[input], at, range_that_matters(node, input), &guesses_left)))
      return false;
  hd_value *list =
      hd_layer_cast(node->layer, hd_layer_concat(node->layer, sizes, (int)count, 0), operand->type);
  node->inputs[input] = hd_layer_reshape(node->layer, list, &operand->shape);
  return true;
}

bool hd_onnx_outgrows_counts(hd_context *cx, const hd_graph *graph, int first) {
  for (int at = first; at < graph->nodes.count; at++)
    HD_EACH (value, graph->nodes.items[at]->outputs)
      if (hd_value_capacity(*value) > MOST_CAPACITY &&
          hd_any_is_counted(cx, (*value)->shape.dims, (*value)->shape.rank))
        return true;
  return false;
}
