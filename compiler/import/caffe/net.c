// From a net's definition to the layers that inference needs, with their inputs and outputs.
#include "compiler/import/caffe/parsed.h"

#include "caffe.pb-c.h"
#include "compiler/base/map.h"

#include <string.h>
#include <strings.h>

// All that is known of a blob while the net is read.
typedef struct {
  hd_caffe_blob blob; // first, so that state_of finds the rest
  hd_shape usual_shape;
  hd_picture_info pictures;
  bool has_shape, is_data; // of an input; data is what a layer would read from a database
  bool follows_size;       // its shape changes with an input's height and width
  bool is_read, is_score, is_scored, is_needed;
} blob_state;

typedef struct {
  hd_context *cx;
  hd_caffe_message state;
  hd_map by_name; // to the latest blob_state
  HD_VECTOR(blob_state *) blobs;
  HD_VECTOR(hd_caffe_step *) steps;
  bool needs_usual_size;
} reader;

static blob_state *state_of(hd_caffe_blob *blob) {
  return (blob_state *)blob;
}

const char *hd_caffe_step_subject(hd_context *cx, const hd_caffe_step *step) {
  return hd_format(cx, "layer '%s' (%s)", step->name, step->type);
}

static bool is_among(const char *type, const char *const *types) {
  while (*types && !hd_caffe_same_type(type, *types)) types++;
  return *types;
}

#define IS_AMONG(type, ...) is_among(type, (const char *const[]){__VA_ARGS__, NULL})

// ---- Phases ----

static bool has_stage(const reader *r, const hd_caffe_field *wanted) {
  HD_CAFFE_EACH (stage, r->state, "stage")
    if (!strcmp(hd_caffe_as_text(r->cx, stage), hd_caffe_as_text(r->cx, wanted))) return true;
  return false;
}

static bool meets(const reader *r, const hd_caffe_field *field) {
  hd_caffe_message rule = hd_caffe_as_message(r->cx, field);
  hd_caffe_check(rule, &hd__caffe__rule__descriptor);
  int64_t level = hd_caffe_integer(r->state, "level", 0);
  bool is_met = !hd_caffe_is(rule, "phase", "TRAIN") && level >= hd_caffe_integer(rule, "min_level", level) &&
                level <= hd_caffe_integer(rule, "max_level", level);
  HD_CAFFE_EACH (stage, rule, "stage") is_met &= has_stage(r, stage);
  HD_CAFFE_EACH (stage, rule, "not_stage") is_met &= !has_stage(r, stage);
  return is_met;
}

static bool is_included(const reader *r, hd_caffe_message layer) {
  HD_CAFFE_EACH (rule, layer, "exclude")
    if (meets(r, rule)) return false;
  HD_CAFFE_EACH (rule, layer, "include")
    if (meets(r, rule)) return true;
  return !hd_caffe_find(layer, "include");
}

// Caffe writes TRAIN into every layer of a net that it saves from training, so only text says that it is
// meant.
static bool is_training(hd_caffe_message layer) {
  const hd_caffe_field *phase = hd_caffe_find(layer, "phase");
  if (!phase || !phase->where.source) return false;
  hd_caffe_check_value(
      layer.cx, phase,
      protobuf_c_message_descriptor_get_field_by_name(&hd__caffe__layer__descriptor, "phase"));
  return hd_caffe_is(layer, "phase", "TRAIN");
}

// ---- Blobs ----

static blob_state *add_blob(reader *r, const char *name, const hd_caffe_step *producer) {
  bool is_in_place = false;
  if (producer)
    HD_EACH (bottom, producer->bottoms) is_in_place |= !strcmp((*bottom)->name, name);
  if (hd_map_get(&r->by_name, name) && !is_in_place)
    hd_raise(r->cx, HD_INVALID, "blob '%s' is defined twice", name);
  blob_state *blob = HD_NEW(r->cx, blob_state);
  *blob = (blob_state){.blob = {name, producer}, .follows_size = !producer};
  hd_map_put(r->cx, &r->by_name, name, blob);
  HD_PUSH(r->cx, r->blobs, blob);
  return blob;
}

// ---- Inputs ----

// The value of a field for input `index`. A single one serves them all.
static const hd_caffe_field *for_input(hd_caffe_message message, const char *name, int index) {
  if (hd_caffe_count(message, name) == 1) return hd_caffe_find(message, name);
  HD_CAFFE_EACH (field, message, name)
    if (!index--) return field;
  return NULL;
}

static void take_shape(reader *r, blob_state *input, const hd_caffe_field *shape) {
  input->has_shape = shape != NULL;
  input->usual_shape = hd_caffe_list(hd_caffe_as_message(r->cx, shape), "dim");
}

static void read_net_inputs(reader *r, hd_caffe_message net) {
  enum { AXES = 4 };
  int index = 0, next_dim = 0, dims = hd_caffe_count(net, "input_dim");
  if (dims && dims != AXES * hd_caffe_count(net, "input"))
    hd_raise(r->cx, HD_INVALID, "there are %d of input_dim, and each input needs %d", dims, AXES);
  HD_CAFFE_EACH (name, net, "input") {
    blob_state *input = add_blob(r, hd_caffe_as_text(r->cx, name), NULL);
    take_shape(r, input, for_input(net, "input_shape", index++));
    if (!dims) continue;
    input->has_shape = true;
    input->usual_shape.rank = AXES;
    for (int axis = 0; axis < AXES; axis++)
      input->usual_shape.dims[axis] = hd_caffe_as_integer(r->cx, hd_caffe_next(net, "input_dim", &next_dim));
  }
}

// DummyData and MemoryData may give four extents by name.
static void take_named_shape(reader *r, blob_state *input, hd_caffe_message param, int index) {
  const char *names[] = {hd_caffe_find(param, "num") ? "num" : "batch_size", "channels", "height", "width"};
  hd_shape shape = {0};
  for (int axis = 0; axis < HD_COUNT(names); axis++) {
    const hd_caffe_field *extent = for_input(param, names[axis], index);
    if (!extent) return;
    hd_shape_append(r->cx, &shape, hd_caffe_as_integer(r->cx, extent));
  }
  input->has_shape = true;
  input->usual_shape = shape;
}

static bool is_data_layer(const char *type) {
  return IS_AMONG(type, "Data", "ImageData", "WindowData", "HDF5Data", "MemoryData", "DummyData",
                  "AnnotatedData");
}

static void read_source(reader *r, const hd_caffe_step *step, hd_caffe_message layer) {
  hd_caffe_message param = hd_caffe_part(layer, "input_param");
  if (!param.field) param = hd_caffe_part(layer, "dummy_data_param");
  if (!param.field) param = hd_caffe_part(layer, "memory_data_param");
  int index = 0;
  HD_CAFFE_EACH (top, layer, "top") {
    const char *name = hd_caffe_as_text(r->cx, top);
    if (is_data_layer(step->type) && hd_map_get(&r->by_name, name)) continue;
    blob_state *input = add_blob(r, name, NULL);
    input->is_data = is_data_layer(step->type);
    if (!index) input->pictures = hd_caffe_read_pictures(layer);
    take_shape(r, input, for_input(param, "shape", index));
    take_named_shape(r, input, param, index++);
  }
}

// ---- Layers ----

static bool keeps_score(const char *type) {
  size_t length = strlen(type);
  return IS_AMONG(type, "Accuracy", "DetectionEvaluate", "HDF5Output") ||
         (length >= 4 && !strcasecmp(type + length - 4, "loss"));
}

// What a loss judges is an output. Caffe puts a Split before each blob with two readers when it saves a net.
static void mark_scored(hd_caffe_blob *blob) {
  while (blob->producer && blob->producer->bottoms.count && hd_caffe_same_type(blob->producer->type, "Split"))
    blob = blob->producer->bottoms.items[0];
  state_of(blob)->is_scored = true;
}

static void connect(reader *r, hd_caffe_step *step, hd_caffe_message layer) {
  bool is_score = keeps_score(step->type), follows_size = false;
  HD_CAFFE_EACH (field, layer, "bottom") {
    const char *name = hd_caffe_as_text(r->cx, field);
    blob_state *bottom = hd_map_get(&r->by_name, name);
    if (!bottom) hd_raise(r->cx, HD_INVALID, "no layer before it computes its bottom '%s'", name);
    HD_PUSH(r->cx, step->bottoms, &bottom->blob);
    bottom->is_read = true;
    is_score |= bottom->is_score;
    follows_size |= bottom->follows_size;
  }
  if (keeps_score(step->type) && step->bottoms.count) mark_scored(step->bottoms.items[0]);
  if (IS_AMONG(step->type, "InnerProduct")) r->needs_usual_size |= follows_size;
  if (IS_AMONG(step->type, "InnerProduct", "SPP") ||
      hd_caffe_integer(hd_caffe_part(layer, "pooling_param"), "global_pooling", false))
    follows_size = false;
  HD_CAFFE_EACH (field, layer, "top") {
    blob_state *top = add_blob(r, hd_caffe_as_text(r->cx, field), step);
    top->is_score = is_score;
    top->follows_size = follows_size;
    HD_PUSH(r->cx, step->tops, &top->blob);
  }
  HD_PUSH(r->cx, r->steps, step);
  hd_check_node_count(r->cx, (size_t)r->steps.count);
}

static hd_caffe_step *create_step(hd_caffe_message layer) {
  if (hd_caffe_find(layer, "layer"))
    hd_raise(layer.cx, HD_UNSUPPORTED,
             "`layers { layer {` is Caffe's first syntax; convert it with Caffe's upgrade_net_proto_text");
  hd_caffe_step *step = HD_NEW(layer.cx, hd_caffe_step);
  *step = (hd_caffe_step){.definition = layer.field,
                          .name = hd_caffe_text(layer, "name", hd_caffe_text(layer, "top", "")),
                          .type = hd_caffe_text(layer, "type", ""),
                          .is_training = is_training(layer)};
  if (!*step->type) hd_raise_at(layer.cx, layer.field->where, "layer '%s' has no type", step->name);
  if (!strcmp(step->type, "Python"))
    step->type = hd_caffe_text(hd_caffe_part(layer, "python_param"), "layer", step->type);
  else
    step->row = hd_caffe_find_type(step->type);
  return step;
}

static void read_layer(reader *r, hd_caffe_message layer, bool takes_any_data) {
  hd_caffe_step *step = create_step(layer);
  hd_subject_push(r->cx, hd_caffe_step_subject(r->cx, step));
  bool is_data = is_data_layer(step->type);
  if (is_included(r, layer) || (is_data && takes_any_data)) {
    if (is_data || IS_AMONG(step->type, "Input"))
      read_source(r, step, layer);
    else
      connect(r, step, layer);
  }
  hd_subject_pop(r->cx);
}

static bool is_layer(const hd_caffe_field *field) {
  return !strcmp(field->name, "layer") || !strcmp(field->name, "layers");
}

// A net that was saved in training has only the data layer of that phase.
static bool lacks_test_source(const reader *r, hd_caffe_message net) {
  HD_EACH (field, net.field->fields) {
    if (!is_layer(*field)) continue;
    hd_caffe_message layer = hd_caffe_as_message(r->cx, *field);
    const char *type = hd_caffe_text(layer, "type", "");
    if ((is_data_layer(type) || IS_AMONG(type, "Input")) && is_included(r, layer)) return false;
  }
  return !hd_caffe_find(net, "input");
}

// ---- The whole ----

// As in Caffe, the outputs are the blobs that nothing reads.
static void declare_outputs(reader *r, hd_caffe_model *model) {
  HD_EACH (each, r->blobs) {
    blob_state *blob = *each;
    const hd_caffe_step *producer = blob->blob.producer;
    if (!producer || blob->is_score || (blob->is_read && !blob->is_scored)) continue;
    if (hd_map_get(&r->by_name, blob->blob.name) != blob) continue; // it is written over
    blob->is_needed = true;
    HD_PUSH(r->cx, model->outputs, &blob->blob);
    HD_PUSH(r->cx, model->base.outputs, (hd_declaration){.name = blob->blob.name, .type = HD_F32});
  }
  if (!model->outputs.count) hd_raise(r->cx, HD_INVALID, "the net has no outputs in its TEST phase");
}

static bool is_needed(const hd_caffe_step *step) {
  HD_EACH (top, step->tops)
    if (state_of(*top)->is_needed) return true;
  return false;
}

static void keep_needed_steps(reader *r, hd_caffe_model *model) {
  for (int at = r->steps.count; at-- > 0;)
    if (is_needed(r->steps.items[at]))
      HD_EACH (bottom, r->steps.items[at]->bottoms) state_of(*bottom)->is_needed = true;
  HD_EACH (each, r->steps) {
    hd_caffe_step *step = *each;
    if (!is_needed(step)) continue;
    HD_PUSH(r->cx, model->steps, step);
    if (!step->row)
      HD_PUSH(r->cx, model->base.foreign_layers, (hd_foreign_layer){step->type, step->name, false});
  }
}

// Any extent is allowed, since a Caffe net reshapes to its input. Labels are left out.
static void declare_inputs(reader *r, hd_caffe_model *model) {
  HD_EACH (each, r->blobs) {
    blob_state *blob = *each;
    if (blob->blob.producer || (!blob->is_needed && (blob->is_data || blob->is_read))) continue;
    hd_subject_push(r->cx, hd_format(r->cx, "input '%s'", blob->blob.name));
    hd_shape_check(r->cx, &blob->usual_shape);
    hd_subject_pop(r->cx);
    HD_PUSH(r->cx, model->inputs, &blob->blob);
    HD_PUSH(r->cx, model->base.inputs,
            (hd_declaration){.name = blob->blob.name,
                             .type = HD_F32,
                             .has_shape = blob->has_shape,
                             .shape = hd_shape_filled(blob->usual_shape.rank, -1),
                             .usual_shape = blob->usual_shape,
                             .needs_usual_size = r->needs_usual_size && blob->has_shape,
                             .pictures = blob->pictures});
  }
}

void hd_caffe_read_net(hd_caffe_message net, hd_caffe_model *model) {
  reader r = {.cx = net.cx, .state = hd_caffe_part(net, "state"), .by_name = {.by_text = true}};
  hd_caffe_check(r.state, &hd__caffe__state__descriptor);
  read_net_inputs(&r, net);
  bool takes_any_data = lacks_test_source(&r, net);
  HD_EACH (field, net.field->fields)
    if (is_layer(*field)) read_layer(&r, hd_caffe_as_message(r.cx, *field), takes_any_data);
  declare_outputs(&r, model);
  keep_needed_steps(&r, model);
  declare_inputs(&r, model);
}
