// Listing the nodes of a graph and of its subgraphs, with each call of a function replaced by the function's
// own nodes.
#include "compiler/import/onnx/operators.h"
#include "compiler/import/onnx/reader.h"

#include <string.h>

typedef Hd__Onnx__AttributeProto attribute_proto;
typedef Hd__Onnx__FunctionProto function_proto;

enum { NEWEST_OPSET = 29, INITIALISER_FIELD = 5, MOST_DEPTH = 48 };

typedef struct {
  hd_context *cx;
  hd_onnx_reader *reader;
  hd_map functions; // by function_key
  int opset;        // the model's, or 0 if it names none
  int depth;
  size_t nodes; // with the calls among them
} lister;

static int read_opset(hd_context *cx, Hd__Onnx__OpsetProto *const *imports, size_t count, int fallback) {
  for (size_t at = 0; at < count; at++) {
    if (!hd_onnx_is_standard_domain(imports[at]->domain)) continue;
    int64_t version = imports[at]->version;
    if (version >= 1 && version <= NEWEST_OPSET) return (int)version;
    hd_raise(cx, HD_UNSUPPORTED, "opset %lld is not supported; Heddle reads opsets up to %d",
             (long long)version, NEWEST_OPSET);
  }
  return fallback;
}

// A few small functions that call each other could fill the memory, so what a call copies counts as nodes
// too.
static void count_nodes(lister *l, size_t count) {
  l->nodes += count;
  hd_check_node_count(l->cx, l->nodes);
}

static void descend(lister *l) {
  if (++l->depth > MOST_DEPTH)
    hd_raise(l->cx, HD_UNSUPPORTED, "subgraphs and functions nest more than %d deep", MOST_DEPTH);
}

static const attribute_proto *find_attribute(attribute_proto *const *attributes, size_t count,
                                             const char *name) {
  for (size_t at = 0; at < count; at++)
    if (!strcmp(attributes[at]->name, name)) return attributes[at];
  return NULL;
}

static hd_onnx_listed_step *add_step(lister *l, hd_onnx_listed_scope *scope, hd_onnx_names *names,
                                     const hd_onnx_node_proto *proto, const char *name) {
  hd_onnx_listed_step *listed = HD_NEW(l->cx, hd_onnx_listed_step);
  int opset = names->call ? names->call->opset : l->opset;
  *listed = (hd_onnx_listed_step){.step = {.proto = proto,
                                           .row = hd_onnx_find_operator(proto->domain, proto->op_type),
                                           .name = name,
                                           .opset = opset ? opset : NEWEST_OPSET,
                                           .number = l->reader->model->step_count++},
                                  .reads = names,
                                  .writes = names};
  HD_PUSH(l->cx, scope->listed, listed);
  HD_PUSH(l->cx, l->reader->all_steps, listed);
  return listed;
}

static void list_node(lister *l, hd_onnx_listed_scope *scope, hd_onnx_names *names,
                      const hd_onnx_node_proto *proto);

// ---- Functions ----

static const char *function_key(hd_context *cx, const char *domain, const char *name, const char *overload) {
  return hd_format(cx, "%s\n%s\n%s", hd_onnx_is_standard_domain(domain) ? "" : domain, name, overload);
}

static const function_proto *find_function(const lister *l, const hd_onnx_node_proto *node) {
  if (!l->functions.count) return NULL;
  if (hd_onnx_is_standard_domain(node->domain) && hd_onnx_find_operator(node->domain, node->op_type))
    return NULL;
  return hd_map_get(&l->functions, function_key(l->cx, node->domain, node->op_type, node->overload));
}

// An attribute that refers to one of the function's gets the caller's value or the default, or else goes.
static const hd_onnx_node_proto *bind_attributes(hd_context *cx, const hd_onnx_call *call,
                                                 const hd_onnx_node_proto *proto) {
  hd_onnx_node_proto *bound = HD_COPY(cx, hd_onnx_node_proto, proto, 1);
  bound->attribute = HD_ARRAY(cx, attribute_proto *, proto->n_attribute);
  bound->n_attribute = 0;
  for (size_t at = 0; at < proto->n_attribute; at++) {
    attribute_proto *attribute = proto->attribute[at];
    const char *wanted = attribute->ref_attr_name;
    if (*wanted) {
      const attribute_proto *given = find_attribute(call->node->attribute, call->node->n_attribute, wanted);
      if (!given)
        given = find_attribute(call->function->attribute_proto, call->function->n_attribute_proto, wanted);
      if (!given) continue;
      if (given->has_g)
        hd_raise(cx, HD_UNSUPPORTED, "function '%s' takes a graph as attribute '%s', which is not supported",
                 call->function->name, wanted);
      attribute = HD_COPY(cx, attribute_proto, given, 1);
      attribute->name = proto->attribute[at]->name;
    }
    bound->attribute[bound->n_attribute++] = attribute;
  }
  return bound;
}

static void check_call(lister *l, const hd_onnx_call *call) {
  const function_proto *function = call->function;
  for (const hd_onnx_call *outer = call->caller->call; outer; outer = outer->caller->call)
    if (outer->function == function)
      hd_raise(l->cx, HD_INVALID, "function '%s' calls itself", function->name);
  if (call->node->n_input > function->n_input || call->node->n_output > function->n_output)
    hd_raise(l->cx, HD_INVALID, "node '%s' has %zu inputs and %zu outputs, and function '%s' has %zu and %zu",
             call->name, call->node->n_input, call->node->n_output, function->name, function->n_input,
             function->n_output);
  count_nodes(l, call->node->n_output);
}

static void list_call(lister *l, hd_onnx_listed_scope *scope, hd_onnx_names *caller, hd_onnx_call *call) {
  hd_context *cx = l->cx;
  const function_proto *function = call->function;
  check_call(l, call);
  call->opset = read_opset(cx, function->opset_import, function->n_opset_import, l->opset);
  hd_onnx_names *names = HD_NEW(cx, hd_onnx_names);
  *names = (hd_onnx_names){.variables.by_text = true, .call = call};
  descend(l);
  for (size_t at = 0; at < function->n_node; at++) list_node(l, scope, names, function->node[at]);
  l->depth--;

  // An Identity takes each output from the function's names to the caller's.
  for (size_t at = 0; at < call->node->n_output; at++) {
    hd_onnx_node_proto *copy = HD_NEW(cx, hd_onnx_node_proto);
    hd__onnx__node_proto__init(copy);
    copy->op_type = (char *)"Identity";
    copy->n_input = copy->n_output = 1;
    copy->input = &function->output[at];
    copy->output = &call->node->output[at];
    add_step(l, scope, names, copy, call->name)->writes = caller;
  }
}

// ---- Graphs ----

static hd_onnx_listed_scope *list_graph(lister *l, const hd_onnx_names *outer, hd_bytes message) {
  hd_onnx_listed_scope *scope = HD_NEW(l->cx, hd_onnx_listed_scope);
  const hd_onnx_graph_proto *graph = scope->scope.proto = hd_wire_unpack(
      l->cx, &hd__onnx__graph_proto__descriptor, "graph", message, INITIALISER_FIELD, &scope->initialisers);
  scope->names =
      (hd_onnx_names){.variables.by_text = true, .outer = outer, .call = outer ? outer->call : NULL};
  if (scope->names.call) count_nodes(l, message.size / 1024);
  descend(l);
  for (size_t at = 0; at < graph->n_node; at++) list_node(l, scope, &scope->names, graph->node[at]);
  l->depth--;
  return scope;
}

static hd_onnx_scope *list_body(lister *l, const hd_onnx_listed_step *listed, const char *name) {
  const hd_onnx_node_proto *proto = listed->step.proto;
  const attribute_proto *attribute = find_attribute(proto->attribute, proto->n_attribute, name);
  if (!attribute || !attribute->has_g)
    hd_raise(l->cx, HD_INVALID, "%s: attribute '%s' is missing, or holds no graph",
             hd_onnx_step_subject(l->cx, &listed->step), name);
  return &list_graph(l, listed->reads, (hd_bytes){attribute->g.data, attribute->g.len})->scope;
}

static void list_node(lister *l, hd_onnx_listed_scope *scope, hd_onnx_names *names,
                      const hd_onnx_node_proto *proto) {
  const char *name = *proto->name || !proto->n_output ? proto->name : proto->output[0];
  count_nodes(l, 1);
  if (names->call) {
    name = hd_format(l->cx, "%s/%s", names->call->name, name);
    count_nodes(l, (strlen(name) + proto->n_attribute + proto->n_input + proto->n_output) / 1024);
    proto = bind_attributes(l->cx, names->call, proto);
  }
  const function_proto *function = find_function(l, proto);
  if (function) {
    hd_onnx_call call = {.function = function, .node = proto, .name = name, .caller = names};
    list_call(l, scope, names, HD_COPY(l->cx, hd_onnx_call, &call, 1));
    return;
  }
  hd_onnx_listed_step *listed = add_step(l, scope, names, proto, name);
  const char *const *bodies = hd_onnx_body_names(listed->step.row);
  for (int at = 0; bodies[at]; at++) listed->step.bodies[at] = list_body(l, listed, bodies[at]);
}

hd_onnx_listed_scope *hd_onnx_list_nodes(hd_onnx_reader *reader, hd_bytes graph) {
  hd_context *cx = reader->cx;
  const Hd__Onnx__ModelProto *proto = reader->proto;
  if (!proto->n_opset_import)
    hd_raise(cx, HD_INVALID, "the file is truncated or damaged: it names no ONNX opset");
  lister l = {.cx = cx,
              .reader = reader,
              .functions.by_text = true,
              .opset = read_opset(cx, proto->opset_import, proto->n_opset_import, 0)};
  for (size_t at = 0; at < proto->n_functions; at++) {
    const function_proto *function = proto->functions[at];
    hd_map_put(cx, &l.functions, function_key(cx, function->domain, function->name, function->overload),
               function);
  }
  hd_onnx_listed_scope *root = list_graph(&l, NULL, graph);
  HD_EACH (listed, reader->all_steps) {
    const hd_onnx_call *call = (*listed)->reads->call;
    if (!(call ? call->opset : l.opset) && hd_onnx_is_standard_domain((*listed)->step.proto->domain))
      hd_raise(cx, HD_INVALID, "the file is truncated or damaged: it names no ONNX opset");
  }
  return root;
}
