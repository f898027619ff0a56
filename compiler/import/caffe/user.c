// A layer that a user's op defines: its settings become attributes, and its weights follow its bottoms.
#include "compiler/import/caffe/parsed.h"

#include "compiler/base/map.h"
#include "compiler/lang/op_file.h"

#include <math.h>
#include <string.h>

static bool ends_with(const char *text, const char *end) {
  return strlen(text) >= strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

bool hd_caffe_is_settings(const hd_caffe_field *field) {
  return field->kind == HD_CAFFE_OPAQUE || ends_with(field->name, "_param");
}

// All values of the field called `name`.
static hd_constant read_attribute(hd_caffe_message message, const char *name) {
  hd_context *cx = message.cx;
  const hd_caffe_field *first = hd_caffe_find(message, name);
  int count = hd_caffe_count(message, name), at = 0;
  if (count == 1 && (first->kind == HD_CAFFE_WORD || first->kind == HD_CAFFE_STRING))
    return hd_constant_word(cx, first->text);
  double *reals = HD_ARRAY(cx, double, count);
  int64_t *integers = HD_ARRAY(cx, int64_t, count);
  bool is_whole = true;
  HD_CAFFE_EACH (field, message, name) {
    reals[at] = hd_caffe_as_real(cx, field);
    is_whole &= field->kind == HD_CAFFE_WHOLE && fabs(field->number) <= 0x1p53;
    integers[at++] = is_whole ? (int64_t)field->number : 0;
  }
  return (hd_constant){is_whole ? HD_INTEGERS : HD_REALS, count > 1, count, integers, reals, NULL};
}

// `shape { dim: 2 dim: 3 }` gives shape_dim = [2, 3].
static void add_attributes(hd_caffe_message message, const char *prefix, hd_bindings *attributes) {
  hd_context *cx = message.cx;
  hd_map seen = {.by_text = true};
  HD_EACH (each, message.field->fields) {
    const hd_caffe_field *field = *each;
    if (ends_with(field->name, "filler") || !strcmp(field->name, "engine")) continue;
    const char *name = hd_format(cx, "%s%s", prefix, field->name);
    bool is_repeat = hd_map_get(&seen, name);
    hd_map_put(cx, &seen, name, field);
    if (field->kind == HD_CAFFE_MESSAGE && is_repeat)
      hd_raise_at(cx, field->where, "an op cannot take a second block called '%s'", field->name);
    if (field->kind == HD_CAFFE_MESSAGE)
      add_attributes((hd_caffe_message){cx, field}, hd_format(cx, "%s_", name), attributes);
    else if (!is_repeat)
      HD_PUSH(cx, *attributes, (hd_binding){name, read_attribute(message, field->name)});
  }
}

static hd_bindings read_attributes(hd_context *cx, const hd_caffe_field *layer) {
  hd_bindings attributes = {0};
  HD_EACH (each, layer->fields) {
    if (!hd_caffe_is_settings(*each)) continue;
    if ((*each)->kind == HD_CAFFE_OPAQUE)
      hd_raise(cx, HD_UNSUPPORTED, "a binary file does not name a fork's settings; give the .prototxt");
    hd_caffe_message block = hd_caffe_as_message(cx, *each);
    if (!strcmp((*each)->name, "python_param")) {
      hd_source text = {"param_str", hd_caffe_text(block, "param_str", "")};
      block = hd_caffe_read_dictionary(cx, HD_COPY(cx, hd_source, &text, 1));
    }
    add_attributes(block, "", &attributes);
  }
  return attributes;
}

// Old files give every blob four axes.
static hd_value *fit_rank(hd_caffe_node *node, hd_value *weights, const hd_parameter *parameter) {
  HD_EACH (entry, parameter->entries)
    if (entry->is_group) return weights;
  hd_shape shape = weights->shape;
  while (parameter->has_entries && shape.rank > parameter->entries.count && shape.dims[0] == 1)
    shape = hd_shape_part(&shape, 1, shape.rank);
  return hd_layer_reshape(node->layer, weights, &shape);
}

static hd_value *missing_weights(hd_caffe_node *node, const hd_op *op, hd_values inputs,
                                 hd_bindings attributes) {
  hd_context *cx = node->cx;
  if (!node->invents_weights)
    hd_raise_at(cx, op->where, "the op takes %d tensors, and the layer has %d: its bottoms, then its weights",
                op->inputs.count, inputs.count);
  hd_subject_push(cx, "making up its weights");
  hd_shape shape = hd_user_next_shape(cx, op, inputs, attributes), row = hd_shape_part(&shape, 1, shape.rank);
  hd_shape_check(cx, &shape);
  hd_subject_pop(cx);
  return hd_caffe_weights(node, &shape, NULL,
                          shape.rank > 1 ? hd_spread_for_sum(hd_shape_elements(&row)) : HD_SPREAD_FACTOR);
}

void hd_caffe_import_user_layer(hd_caffe_node *node, const hd_op *op) {
  hd_context *cx = node->cx;
  hd_bindings attributes = read_attributes(cx, node->step->definition);
  if (node->is_training) HD_PUSH(cx, attributes, hd_layer_word(node->layer, "phase", "TRAIN"));
  hd_values inputs = {0};
  for (int at = 0; at < node->bottom_count; at++) HD_PUSH(cx, inputs, node->bottoms[at]);
  for (hd_value *weights = hd_caffe_stored_weights(node); weights; weights = hd_caffe_stored_weights(node))
    HD_PUSH(cx, inputs,
            inputs.count < op->inputs.count ? fit_rank(node, weights, &op->inputs.items[inputs.count])
                                            : weights);
  while (inputs.count < op->inputs.count) HD_PUSH(cx, inputs, missing_weights(node, op, inputs, attributes));
  hd_values results = hd_user_layer_apply(node->layer, op, inputs, attributes, node->top_count);
  for (int at = 0; at < node->top_count; at++)
    node->tops[at] = hd_layer_cast(node->layer, results.items[at], HD_F32);
}
