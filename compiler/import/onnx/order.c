// Connecting the listed nodes by their names, and putting them in an order in which they can run.
#include "compiler/import/onnx/reader.h"

#include <string.h>

typedef struct {
  hd_context *cx;
  hd_onnx_reader *reader;
  hd_onnx_listed_scope *listed;
  hd_onnx_step *owner; // NULL for the model's own graph
  hd_map captured;
} orderer;

// ---- Names ----

static hd_onnx_variable *define(orderer *o, hd_onnx_names *names, const char *name) {
  if (hd_map_get(&names->variables, name)) hd_raise(o->cx, HD_INVALID, "tensor '%s' is defined twice", name);
  hd_onnx_variable *variable = HD_NEW(o->cx, hd_onnx_variable);
  *variable = (hd_onnx_variable){
      .name = name, .number = o->reader->model->variable_count++, .scope = &o->listed->scope};
  hd_map_put(o->cx, &names->variables, name, variable);
  return variable;
}

static void define_all(orderer *o) {
  hd_onnx_listed_scope *listed = o->listed;
  const hd_onnx_graph_proto *graph = listed->scope.proto;
  if (graph->n_sparse_initializer) hd_raise(o->cx, HD_UNSUPPORTED, "sparse initialisers are not supported");
  HD_EACH (message, listed->initialisers) {
    const hd_onnx_tensor *tensor = hd_onnx_tensor_read(o->cx, &o->reader->files, *message);
    hd_onnx_variable *earlier = hd_map_get(&listed->names.variables, tensor->name);
    (earlier ? earlier : define(o, &listed->names, tensor->name))->initialiser = tensor;
  }
  for (size_t at = 0; at < graph->n_input; at++) {
    const hd_onnx_variable *weight = hd_map_get(&listed->names.variables, graph->input[at]->name);
    if (weight && weight->initialiser) continue; // older files list every weight among the inputs
    HD_PUSH(o->cx, listed->scope.inputs, define(o, &listed->names, graph->input[at]->name));
  }
  HD_EACH (each, listed->listed) {
    hd_onnx_step *step = &(*each)->step;
    for (size_t at = 0; at < step->proto->n_output; at++) {
      const char *name = step->proto->output[at];
      hd_onnx_variable *output = *name ? define(o, (*each)->writes, name) : NULL;
      if (output) output->producer = step;
      HD_PUSH(o->cx, step->outputs, output);
    }
  }
}

// Gives false for an unknown name, and NULL for an input that is left out.
static bool resolve(const hd_onnx_names *names, const char *name, hd_onnx_variable **out_variable) {
  *out_variable = NULL;
  if (!*name) return true;
  const hd_onnx_call *call = names->call;
  for (; names && !*out_variable; names = names->outer) *out_variable = hd_map_get(&names->variables, name);
  if (*out_variable) return true;
  for (size_t at = 0; call && at < call->function->n_input; at++)
    if (!strcmp(call->function->input[at], name))
      return at >= call->node->n_input || resolve(call->caller, call->node->input[at], out_variable);
  return false;
}

// ---- Order ----

static void read_attribute_tensors(orderer *o, const hd_onnx_step *step) {
  hd_map *tensors = &o->reader->model->attribute_tensors;
  for (size_t at = 0; at < step->proto->n_attribute; at++) {
    const Hd__Onnx__AttributeProto *attribute = step->proto->attribute[at];
    if (!attribute->has_t || hd_map_get(tensors, attribute)) continue;
    hd_bytes message = {attribute->t.data, attribute->t.len};
    hd_map_put(o->cx, tensors, attribute, hd_onnx_tensor_read(o->cx, &o->reader->files, message));
  }
}

static void order_scope(hd_onnx_reader *reader, hd_onnx_listed_scope *listed, hd_onnx_step *owner);

static void open_step(orderer *o, hd_onnx_listed_step *listed) {
  hd_onnx_step *step = &listed->step;
  listed->state = HD_ONNX_OPEN;
  hd_subject_push(o->cx, hd_onnx_step_subject(o->cx, step));
  for (size_t at = 0; at < step->proto->n_input; at++) {
    hd_onnx_variable *input;
    if (!resolve(listed->reads, step->proto->input[at], &input))
      hd_raise(o->cx, HD_INVALID, "nothing computes its input '%s'", step->proto->input[at]);
    HD_PUSH(o->cx, step->inputs, input);
  }
  for (int at = 0; at < HD_COUNT(step->bodies) && step->bodies[at]; at++)
    order_scope(o->reader, (hd_onnx_listed_scope *)step->bodies[at], step);
  read_attribute_tensors(o, step);
  hd_subject_pop(o->cx);
}

// Notes that the scope needs `variable`. Gives its producer if that has yet to be placed, and opens it.
static hd_onnx_listed_step *need(orderer *o, hd_onnx_variable *variable) {
  if (!variable || variable->initialiser) return NULL;
  if (variable->scope != &o->listed->scope) {
    if (!hd_map_get(&o->captured, variable)) HD_PUSH(o->cx, o->owner->captures, variable);
    hd_map_put(o->cx, &o->captured, variable, variable);
    return NULL;
  }
  hd_onnx_listed_step *producer = (hd_onnx_listed_step *)variable->producer;
  if (!producer || producer->state == HD_ONNX_PLACED) return NULL;
  if (producer->state == HD_ONNX_OPEN)
    hd_raise(o->cx, HD_INVALID, "the graph has a cycle through tensor '%s'", variable->name);
  open_step(o, producer);
  return producer;
}

// Places the producer of `output` after all that it needs. The stack is our own, since graphs can be deep.
static void place(orderer *o, hd_onnx_variable *output) {
  hd_onnx_listed_steps stack = {0};
  hd_onnx_listed_step *next = need(o, output);
  while (next || stack.count) {
    if (next) HD_PUSH(o->cx, stack, next);
    hd_onnx_listed_step *top = stack.items[stack.count - 1];
    hd_onnx_variables inputs = top->step.inputs, captures = top->step.captures;
    int at = top->needs_placed++;
    if (at < inputs.count + captures.count) {
      next = need(o, at < inputs.count ? inputs.items[at] : captures.items[at - inputs.count]);
      continue;
    }
    next = NULL;
    top->state = HD_ONNX_PLACED;
    stack.count--;
    HD_PUSH(o->cx, o->listed->scope.steps, &top->step);
  }
}

static void order_scope(hd_onnx_reader *reader, hd_onnx_listed_scope *listed, hd_onnx_step *owner) {
  orderer o = {reader->cx, reader, listed, owner, {0}};
  const hd_onnx_graph_proto *graph = listed->scope.proto;
  define_all(&o);
  for (size_t at = 0; at < graph->n_output; at++) {
    hd_onnx_variable *output;
    if (!resolve(&listed->names, graph->output[at]->name, &output) || !output)
      hd_raise(o.cx, HD_INVALID, "nothing computes output '%s'", graph->output[at]->name);
    HD_PUSH(o.cx, listed->scope.outputs, output);
    place(&o, output);
  }
}

void hd_onnx_order_steps(hd_onnx_reader *reader, hd_onnx_listed_scope *root) {
  order_scope(reader, root, NULL);
  reader->model->root = &root->scope;
}
