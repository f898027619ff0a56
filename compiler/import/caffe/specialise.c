// Turning a parsed Caffe net into a graph, layer by layer, for one set of input shapes.
#include "compiler/import/caffe/parsed.h"

#include "caffe.pb-c.h"
#include "compiler/base/map.h"

#include <string.h>

typedef struct {
  hd_context *cx;
  const hd_caffe_model *model;
  hd_graph *graph;
  hd_map values; // from a blob to its hd_value
} builder;

static void define(builder *b, const hd_caffe_blob *blob, hd_value *value) {
  if (!value->name) value->name = blob->name;
  hd_map_put(b->cx, &b->values, blob, value);
}

static const ProtobufCFieldDescriptor *layer_field(const char *name) {
  const ProtobufCFieldDescriptor *rule =
      protobuf_c_message_descriptor_get_field_by_name(&hd__caffe__layer__descriptor, name);
  return rule ? rule
              : protobuf_c_message_descriptor_get_field_by_name(&hd__caffe__v1_layer__descriptor, name);
}

// A field that a fork added may change what the layer computes, so none is passed over. A user's op takes any
// block of settings.
static void refuse_unknown_fields(hd_context *cx, const hd_caffe_step *step, bool is_users) {
  HD_EACH (each, step->definition->fields) {
    const hd_caffe_field *field = *each;
    if (layer_field(field->name) || (is_users && hd_caffe_is_settings(field))) continue;
    hd_raise_at(cx, field->where, "field '%s' is not supported", field->name);
  }
}

static hd_caffe_message read_param(hd_context *cx, const hd_caffe_step *step) {
  hd_caffe_message layer = {cx, step->definition};
  const char *name = step->row->param;
  if (!name) return (hd_caffe_message){.cx = cx};
  if (hd_caffe_count(layer, name) > 1) hd_raise_at(cx, step->definition->where, "'%s' is given twice", name);
  hd_caffe_message param = hd_caffe_part(layer, name);
  hd_caffe_check(param, layer_field(name)->descriptor);
  return param;
}

// The nodes from `first` on are the layer's.
static void choose_engine(hd_caffe_node *node, int first) {
  hd_nodes nodes = node->layer->graph->nodes;
  for (int at = first; at < nodes.count; at++)
    nodes.items[at]->engine = hd_caffe_is(node->param, "engine", "CUDNN")   ? HD_ENGINE_CUDNN
                              : hd_caffe_is(node->param, "engine", "CAFFE") ? HD_ENGINE_HEDDLE
                                                                            : HD_ENGINE_DEFAULT;
}

static void import_built_in(hd_caffe_node *node) {
  const hd_caffe_layer_type *row = node->row;
  bool has_few = node->bottom_count < row->least_bottoms;
  if (has_few || node->bottom_count > row->most_bottoms)
    hd_raise(node->cx, HD_INVALID, "it has %d bottoms, and takes %d at %s", node->bottom_count,
             has_few ? row->least_bottoms : row->most_bottoms, has_few ? "least" : "most");
  node->param = read_param(node->cx, node->step);
  int first = node->layer->graph->nodes.count;
  node->tops[0] = row->import(node);
  choose_engine(node, first);
  if (node->weights_taken < node->step->weights.count)
    hd_raise(node->cx, HD_INVALID, "it has %d blobs of weights, and uses %d", node->step->weights.count,
             node->weights_taken);
}

static void gather_bottoms(builder *b, hd_caffe_node *node) {
  for (int at = 0; at < node->bottom_count; at++) {
    const hd_caffe_blob *bottom = node->step->bottoms.items[at];
    node->bottoms[at] = hd_map_get(&b->values, bottom);
  }
}

static void import_step(builder *b, const hd_caffe_step *step, int place) {
  hd_context *cx = b->cx;
  hd_layer layer = {.cx = cx, .graph = b->graph, .name = step->name};
  hd_caffe_node node = {
      .cx = cx,
      .layer = &layer,
      .row = step->row,
      .param = {.cx = cx},
      .is_training = step->is_training,
      .bottom_count = step->bottoms.count,
      .top_count = step->tops.count,
      .bottoms = HD_ARRAY(cx, hd_value *, step->bottoms.count + 1),
      .tops = HD_ARRAY(cx, hd_value *, step->tops.count),
      .step = step,
      .weights_path = b->model->weights_path,
      .invents_weights = b->model->base.has_random_weights,
      .seed = (uint64_t)place,
  };
  hd_subject_push(cx, hd_caffe_step_subject(cx, step));
  gather_bottoms(b, &node);
  const hd_op *own = hd_user_op(cx, b->graph->library, step->row ? step->row->name : step->type);
  refuse_unknown_fields(cx, step, own);
  if (own)
    hd_caffe_import_user_layer(&node, own);
  else
    import_built_in(&node);
  for (int at = 0; at < node.top_count; at++) {
    if (!node.tops[at]) hd_raise(cx, HD_UNSUPPORTED, "it has %d tops, and gives %d", node.top_count, at);
    define(b, step->tops.items[at], node.tops[at]);
  }
  hd_subject_pop(cx);
}

hd_graph *hd_caffe_specialise(hd_context *cx, const hd_source_model *base, const hd_library *library,
                              hd_given_input *inputs) {
  const hd_caffe_model *model = (const hd_caffe_model *)base;
  builder b = {.cx = cx, .model = model, .graph = hd_graph_create(cx, library)};
  for (int at = 0; at < model->inputs.count; at++) {
    const hd_caffe_blob *input = model->inputs.items[at];
    hd_shape_check(cx, &inputs[at].shape);
    define(&b, input, hd_graph_input(cx, b.graph, input->name, HD_F32, &inputs[at].shape));
  }
  for (int at = 0; at < model->steps.count; at++) import_step(&b, model->steps.items[at], at);
  HD_EACH (output, model->outputs)
    hd_graph_output(cx, b.graph, (*output)->name, hd_map_get(&b.values, *output));
  return b.graph;
}
