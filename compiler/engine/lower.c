// cuDNN takes whole tensors in one layout. So the values around a call are stored for as long as its kernel
// is being lowered, and those that already lie some other way are copied.
#include "compiler/engine/engine.h"

#include <string.h>

#include "compiler/gpu/hooks.h"

typedef struct {
  hd_value *value;
  hd_value_facts facts;
  const int64_t *strides;
} as_it_was;

typedef struct {
  hd_network *network;
  const hd_library_call *call;
  hd_launches launches;
  HD_VECTOR(as_it_was) stored;
} cutter;

static void add_kernel(hd_context *cx, cutter *c, hd_network *network, hd_nodes nodes, const char *label) {
  hd_launches launches = hd_lower_kernel(cx, hd_kernel_create(cx, network, nodes), &hd_gpu_hooks);
  HD_EACH (launch, launches) {
    (*launch)->label = label;
    HD_PUSH(cx, c->launches, *launch);
  }
}

static hd_slot *create_slot(hd_context *cx, const cutter *c, const hd_value *value) {
  hd_memory *memory = hd_memory_create(cx, value->type, hd_shape_elements(&value->shape), NULL);
  return hd_slot_create(cx, memory, value->shape.dims, c->call->order, value->shape.rank);
}

static bool lies_like(const hd_slot *slot, const hd_slot *wanted, const hd_shape *shape) {
  for (int axis = 0; axis < shape->rank; axis++)
    if (shape->dims[axis] > 1 && slot->strides[axis] != wanted->strides[axis]) return false;
  return slot->memory->elements == wanted->memory->elements;
}

static void add_copy(hd_context *cx, cutter *c, const hd_value *value, hd_slot *from, hd_slot *to) {
  hd_graph *graph = hd_graph_create(cx, c->network->graph->library);
  hd_value *source = hd_graph_input(cx, graph, "source", value->type, &value->shape);
  hd_value *copy = hd_graph_copy(cx, graph, NULL, source);
  hd_network network = {.graph = graph, .schedules = c->network->schedules};
  hd_map_put(cx, &network.nodes, copy->producer, HD_NEW(cx, hd_node_facts));
  source->func->strides = (hd_facts_of_value(cx, &network, source)->slot = from)->strides;
  copy->func->strides = (hd_facts_of_value(cx, &network, copy)->slot = to)->strides;
  add_kernel(cx, c, &network, graph->nodes, "copy for cuDNN");
}

static void store(hd_context *cx, cutter *c, hd_value *value, hd_slot *slot) {
  hd_value_facts *facts = hd_facts_of_value(cx, c->network, value);
  HD_PUSH(cx, c->stored, (as_it_was){value, *facts, value->func->strides});
  facts->is_stored = true;
  facts->slot = slot;
  value->func->strides = slot->strides;
}

static hd_memory *pack_constant(hd_context *cx, const cutter *c, const hd_value *value) {
  int rank = value->shape.rank;
  int64_t extents[HD_MAX_RANK] = {0};
  hd_expr indices[HD_MAX_RANK] = {0};
  for (int place = 0; place < rank; place++) extents[place] = value->shape.dims[c->call->order[place]];
  hd_func *packed =
      hd_func_create(cx, HD_FUNC_PURE, "packed", value->type, hd_domain_create(cx, "i", extents, rank));
  for (int place = 0; place < rank; place++) indices[c->call->order[place]] = packed->axes.vars[place];
  packed->body = hd_call(cx, value->func, indices);
  return hd_memory_create(cx, value->type, hd_shape_elements(&value->shape), packed);
}

static hd_memory *prepare_operand(hd_context *cx, cutter *c, hd_value *value) {
  if (value->is_constant) return pack_constant(cx, c, value);
  hd_slot *wanted = create_slot(cx, c, value), *present = hd_facts_of_value(cx, c->network, value)->slot;
  if (present && lies_like(present, wanted, &value->shape)) return present->memory;
  if (present) {
    add_copy(cx, c, value, present, wanted);
  } else {
    store(cx, c, value, wanted);
    add_kernel(cx, c, c->network, hd_kernel_nodes(cx, c->network, value->producer), "before cuDNN");
  }
  return wanted->memory;
}

static uint64_t operations_of(const hd_instance *instance) {
  uint64_t operations = 0;
  HD_EACH (stage, instance->stages) {
    const hd_func *func = stage->func;
    if (func->kind == HD_FUNC_REDUCE)
      operations += (uint64_t)hd_domain_points(&func->axes) * (uint64_t)hd_domain_points(&func->steps) *
                    (func->body->kind == HD_MUL ? 2 : 1);
  }
  return operations;
}

static void add_call(hd_context *cx, cutter *c, const hd_node *node, hd_memory *const *memories) {
  const hd_cudnn_call *call = &c->call->call;
  hd_launch *launch = HD_NEW(cx, hd_launch);
  *launch = (hd_launch){.routine = {.body = hd_nothing(),
                                    .tasks = 1,
                                    .threads = 1,
                                    .library_call = hd_format(cx, "%s", hd_cudnn_call_print(call).text)},
                        .operations = operations_of(node->definition),
                        .label = "cuDNN",
                        .rules = ""};
  for (int at = 0; at < hd_cudnn_argument_count(call); at++) {
    hd_array array = {.name = "operand",
                      .type = memories[at]->type,
                      .space = HD_GLOBAL,
                      .elements = memories[at]->elements,
                      .is_written = at == HD_CALL_Y || at == HD_CALL_WORKSPACE};
    HD_PUSH(cx, launch->routine.arguments, HD_COPY(cx, hd_array, &array, 1));
    HD_PUSH(cx, launch->memories, memories[at]);
    if (at != HD_CALL_WORKSPACE) launch->bytes += hd_cudnn_argument_bytes(call, at);
  }
  HD_PUSH(cx, c->launches, launch);
}

hd_launches hd_lower_around_call(hd_context *cx, hd_network *network, hd_node *called, hd_node *last) {
  cutter c = {.network = network, .call = hd_facts_of_node(network, called)->library_call};
  hd_value *y = called->outputs.items[0];
  hd_slot *written = create_slot(cx, &c, y), *present = hd_facts_of_value(cx, network, y)->slot;
  if (present && lies_like(present, written, &y->shape)) written = present;
  hd_memory *memories[HD_CALL_ARGUMENT_COUNT] = {
      [HD_CALL_X] = prepare_operand(cx, &c, called->inputs.items[0]),
      [HD_CALL_Y] = written->memory,
      [HD_CALL_WORKSPACE] = hd_memory_create(
          cx, HD_U8, (int64_t)hd_cudnn_argument_bytes(&c.call->call, HD_CALL_WORKSPACE), NULL)};
  if (called->inputs.count > 1) memories[HD_CALL_W] = prepare_operand(cx, &c, called->inputs.items[1]);
  add_call(cx, &c, called, memories);
  if (!present) {
    store(cx, &c, y, written);
    add_kernel(cx, &c, network, hd_kernel_nodes(cx, network, last), "after cuDNN");
  } else if (written != present) {
    add_copy(cx, &c, y, written, present);
  }
  HD_EACH (was, c.stored) {
    *hd_facts_of_value(cx, network, was->value) = was->facts;
    was->value->func->strides = was->strides;
  }
  return c.launches;
}
