#include "compiler/verify/reference.h"

#include <stdlib.h>
#include <string.h>

#include "compiler/codegen/codegen.h"
#include "compiler/driver/compiler_identity.h"
#include "compiler/driver/kernels.h"
#include "compiler/ir/interpret.h"
#include "compiler/ir/sizes.h"
#include "compiler/verify/original.h"
#include "runtime/program.h"
#include "runtime/system.h"

// A node is compiled if it has this much work, and uses each element that it reads this often. A long plain
// sum thus stays with the interpreter, whose doubles it needs.
enum { LEAST_COMPILED_WORK = 1 << 23, LEAST_COMPILED_REUSE = 8, VECTORS_OF_SUMS = 4 };

struct hd_referee {
  hd_model *model;
  const hd_library *library;
  bool interprets_all;

  // These are set when the first node is compiled.
  hd_device *device;
  hd_kernel_cache kernels;
  hd_kernel_store store;
  hd_compile_settings settings;
  hd_schedules *schedules;
  hd_map programs; // by signature
};

hd_referee *hd_referee_create(hd_context *cx, hd_model *model, const hd_library *library,
                              bool interprets_all) {
  hd_referee *referee = HD_NEW(cx, hd_referee);
  *referee = (hd_referee){model, library, interprets_all, .programs.by_text = true};
  return referee;
}

size_t hd_value_bytes(const hd_value *value) {
  return hd_dense_bytes(value->type, &value->shape);
}

hd_funcs hd_funcs_of(hd_context *cx, const hd_node *node) {
  hd_map seen = {0};
  hd_funcs funcs = {0};
  HD_EACH (input, node->inputs) hd_map_put(cx, &seen, (*input)->func, node);
  HD_EACH (output, node->definition->outputs) hd_func_order(cx, output->func, &seen, &funcs);
  return funcs;
}

double hd_work_of(hd_context *cx, const hd_node *node) {
  hd_funcs funcs = hd_funcs_of(cx, node);
  double work = 0;
  HD_EACH (func, funcs)
    work += (double)hd_domain_points(&(*func)->axes) * (double)hd_domain_points(&(*func)->steps);
  return work;
}

// ---- Compiling one node ----

static bool is_large(hd_context *cx, const hd_node *node) {
  double work = hd_work_of(cx, node), elements = 0;
  HD_EACH (input, node->inputs) elements += (double)hd_shape_elements(&(*input)->shape);
  HD_EACH (output, node->outputs) elements += (double)hd_shape_elements(&(*output)->shape);
  return work >= LEAST_COMPILED_WORK && work >= LEAST_COMPILED_REUSE * elements;
}

static void close_device(void *device) {
  hd_device_close(device);
}

// The CPU serves where it can, so that a GPU's compiler and driver are not their own judges.
static void open_device(hd_context *cx, hd_referee *r) {
  r->device = r->model->device;
  hd_status absence = hd_codegen_probe(HD_CPU);
  bool has_llvm = !absence;
  hd_status_free(absence);
  if (has_llvm && r->device->info.api != HD_CPU) {
    hd_check(cx, hd_device_open(&(hd_device_request){.text = "cpu"}, &r->device));
    hd_defer(cx, close_device, r->device);
  }
  r->kernels = (hd_kernel_cache){r->model->cache, hd_compiler_identity(r->model->cache, &r->device->target)};
  r->store = hd_kernel_store_in(&r->kernels);
  r->settings =
      (hd_compile_settings){.target = r->device->target, .store = r->model->cache ? &r->store : NULL};
  // The generic rule keeps one vector of sums. Told of wider vectors, it keeps several, which is much faster.
  hd_target *wide = HD_COPY(cx, hd_target, &r->settings.target, 1);
  if (wide->api == HD_CPU) wide->vector_bytes *= VECTORS_OF_SUMS;
  r->schedules = hd_schedules_create(cx, r->library, wide, NULL, 0);
  int kept = 0;
  HD_EACH (rule, r->schedules->rules)
    if (!(*rule)->chain.count && !(*rule)->layer) r->schedules->rules.items[kept++] = *rule;
  r->schedules->rules.count = kept;
}

// Whether neighbours in a row of the result read neighbours, or the same element, in each operand.
static bool reads_rows(hd_context *cx, const hd_network *network, const hd_node *node) {
  const hd_domain *axes = &node->definition->outputs.items[0].func->axes;
  if (!axes->count || axes->extents[axes->count - 1] == 1) return false;
  HD_EACH (input, node->inputs) {
    hd_exprs reads = hd_reads_of(cx, network, node, *input);
    HD_EACH (read, reads)
      for (int axis = 0; axis + 1 < (*read)->count; axis++)
        if (hd_depends(cx, (*read)->args[axis], axes->vars[axes->count - 1])) return false;
  }
  return true;
}

// The CPU's last generic rule has vectors along rows. The one before it takes a sum whose steps walk along
// just one operand, and then gathers from the other.
static const hd_schedules *along_rows(hd_context *cx, const hd_schedules *all) {
  hd_schedules *last = HD_COPY(cx, hd_schedules, all, 1);
  last->rules.items += all->rules.count - 1;
  last->rules.count = last->rules.capacity = 1;
  return last;
}

static hd_program *compile(hd_context *cx, hd_referee *r, hd_graph *graph) {
  if (!r->device) open_device(cx, r);
  hd_network *network = hd_arrange_network(cx, graph, r->schedules);
  if (r->settings.target.api == HD_CPU && reads_rows(cx, network, graph->nodes.items[0]))
    network->schedules = along_rows(cx, r->schedules);
  hd_plan_parts parts = {.fill = hd_interpret};
  HD_EACH (node, graph->nodes) {
    hd_nodes nodes = hd_kernel_nodes(cx, network, *node);
    hd_launches launches = nodes.count ? hd_lower_nodes(cx, network, nodes) : (hd_launches){0};
    HD_EACH (launch, launches) HD_PUSH(cx, parts.launches, *launch);
  }
  hd_add_ports(cx, graph, &parts);
  return hd_load_in_context(cx, r->device, hd_assemble_plan(cx, &parts, &r->settings));
}

// Weights are inputs too, so that layers of one shape share a program.
static hd_program *program_for(hd_context *cx, hd_referee *r, const hd_node *node) {
  hd_graph *graph = hd_graph_create(cx, r->library);
  hd_values inputs = {0};
  hd_text signature = {.cx = cx};
  hd_text_item(&signature, hd_op_name(node->op));
  HD_EACH (each, node->inputs) {
    const hd_value *input = *each;
    HD_PUSH(cx, inputs, hd_graph_input(cx, graph, "", input->type, &input->shape));
    hd_text_add(&signature, " %d%s", input->type, hd_format_list(cx, input->shape.dims, input->shape.rank));
  }
  HD_EACH (attribute, node->attributes)
    hd_text_add(&signature, " %s=%s", attribute->name, hd_constant_print(cx, attribute->value));
  hd_program *program = hd_map_get(&r->programs, hd_text_string(&signature));
  if (program) return program;
  hd_values results = hd_graph_apply(cx, graph, node->name, hd_op_name(node->op), inputs.items, inputs.count,
                                     &node->attributes);
  HD_EACH (result, results) hd_graph_output(cx, graph, "", *result);
  hd_sizes others = *hd_sizes_of(cx); // this plan has none of the model's
  *hd_sizes_of(cx) = (hd_sizes){0};
  program = compile(cx, r, graph);
  *hd_sizes_of(cx) = others;
  hd_map_put(cx, &r->programs, hd_text_string(&signature), program);
  return program;
}

static void run_compiled(hd_context *cx, hd_evaluation *e, const hd_node *node, const void **given,
                         const hd_buffer *outputs) {
  hd_tensor *inputs = HD_ARRAY(cx, hd_tensor, node->inputs.count);
  for (int i = 0; i < node->inputs.count; i++) {
    const hd_value *input = node->inputs.items[i];
    inputs[i] = (hd_tensor){input->type, input->shape, given[i], hd_value_bytes(input)};
    if ((uintptr_t)given[i] % hd_dtype_size(input->type)) // weights lie where their file has them
      inputs[i].data = memcpy(hd_scratch_for(cx, e, input), given[i], inputs[i].size);
  }
  hd_check(cx, hd_program_run(program_for(cx, e->referee, node), inputs, node->inputs.count, outputs,
                              node->outputs.count));
  e->has_compiled = true;
}

// ---- Evaluating ----

static void release(void *evaluation) {
  hd_forget_computed(evaluation);
}

hd_evaluation *hd_evaluation_create(hd_context *cx, hd_referee *referee) {
  hd_evaluation *e = HD_NEW(cx, hd_evaluation);
  e->referee = referee;
  hd_defer(cx, release, e);
  return e;
}

void hd_forget_computed(hd_evaluation *e) {
  HD_EACH (memory, e->owned) free(*memory);
  e->owned.count = 0;
  e->computed = (hd_map){0};
  e->has_compiled = false;
}

void *hd_scratch_for(hd_context *cx, hd_evaluation *e, const hd_value *value) {
  HD_PUSH(cx, e->owned, NULL);
  void *memory = e->owned.items[e->owned.count - 1] = malloc(hd_value_bytes(value) + 1);
  if (!memory) hd_check(cx, hd_out_of_memory());
  return memory;
}

static void compute(hd_context *cx, hd_evaluation *e, const hd_node *node) {
  const void **inputs = HD_ARRAY(cx, const void *, node->inputs.count);
  hd_buffer *outputs = HD_ARRAY(cx, hd_buffer, node->outputs.count);
  for (int i = 0; i < node->inputs.count; i++) inputs[i] = hd_reference_of(cx, e, node->inputs.items[i]);
  for (int i = 0; i < node->outputs.count; i++) {
    const hd_value *output = node->outputs.items[i];
    outputs[i] = (hd_buffer){hd_scratch_for(cx, e, output), hd_value_bytes(output)};
    hd_map_put(cx, &e->computed, output, outputs[i].data);
  }
  if (hd_gives_nothing(node)) return;
  hd_subject_push(cx, hd_format(cx, "the reference of %s", hd_node_subject(cx, node)));
  if (!e->referee->interprets_all && is_large(cx, node)) {
    run_compiled(cx, e, node, inputs, outputs);
  } else {
    const void **before = HD_ARRAY(cx, const void *, node->inputs.count);
    for (int i = 0; i < node->inputs.count; i++) before[i] = node->inputs.items[i]->func->data;
    for (int i = 0; i < node->inputs.count; i++) node->inputs.items[i]->func->data = inputs[i];
    for (int i = 0; i < node->outputs.count; i++)
      hd_interpret(cx, node->definition->outputs.items[i].func, outputs[i].data);
    for (int i = 0; i < node->inputs.count; i++) node->inputs.items[i]->func->data = before[i];
  }
  hd_subject_pop(cx);
}

const void *hd_recompute(hd_context *cx, hd_evaluation *e, hd_value *value) {
  if (value->is_constant) return hd_value_data(cx, value);
  HD_ASSERT(cx, value->producer);
  if (!hd_map_get(&e->computed, value)) compute(cx, e, value->producer);
  return hd_map_get(&e->computed, value);
}

const void *hd_reference_of(hd_context *cx, hd_evaluation *e, hd_value *value) {
  if (value->is_constant) hd_value_data(cx, value); // so that other data can stand in for its own
  const void *given = hd_map_get(&e->given, value);
  bool is_doubted = value->producer && hd_map_get(&e->doubted, value->producer);
  return given && !is_doubted ? given : hd_recompute(cx, e, value);
}

const void *hd_kept_reference_of(hd_context *cx, hd_evaluation *e, hd_value *value) {
  if (!hd_map_get(&e->given, value)) {
    char *kept = hd_alloc(cx, hd_value_bytes(value) + 1, 1);
    if (hd_value_bytes(value)) memcpy(kept, hd_reference_of(cx, e, value), hd_value_bytes(value));
    hd_map_put(cx, &e->given, value, kept);
  }
  return hd_map_get(&e->given, value);
}
