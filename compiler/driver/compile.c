#include "compiler/driver/compile.h"

#include <string.h>

#include "compiler/base/text.h"
#include "compiler/codegen/codegen.h"
#include "compiler/driver/modules.h"
#include "compiler/graph/arena.h"
#include "compiler/graph/precision.h"
#include "compiler/ir/interpret.h"
#include "compiler/ir/print.h"

static void report(const hd_compile_settings *settings, const char *phase, int done, int total) {
  if (settings->progress) settings->progress(settings->progress_state, phase, done, total);
}

static hd_network *analyse(hd_context *cx, hd_graph *graph, const hd_compile_settings *settings) {
  hd_schedules *schedules = hd_schedules_create(cx, graph->library, &settings->target, settings->schedules,
                                                settings->schedule_count);
  schedules->precision = settings->precision;
  hd_graph_prune(cx, graph);
  hd_fold_batch_norm(cx, graph);
  hd_sink_scales(cx, graph);
  hd_narrow_graph(cx, graph, settings->precision);
  hd_network *network = hd_network_create(cx, graph, schedules);
  hd_choose_layouts(cx, network);
  hd_fuse_nodes(cx, network);
  hd_assign_slots(cx, network);
  return network;
}

// The layers of a kernel, each once.
static const char *label_of(hd_context *cx, hd_nodes nodes) {
  hd_text label = {.cx = cx};
  const char *previous = "";
  HD_EACH (node, nodes) {
    const char *name = (*node)->name && *(*node)->name ? (*node)->name : hd_op_name((*node)->op);
    if (strcmp(name, previous) != 0) hd_text_item(&label, name);
    previous = name;
  }
  return hd_text_string(&label);
}

static hd_launches lower_nodes(hd_context *cx, hd_network *network, hd_nodes nodes) {
  const hd_node *subject = nodes.items[nodes.count - 1];
  HD_EACH (node, nodes)
    if (hd_facts_of_node(network, *node)->is_anchor) subject = *node;
  hd_subject_push(cx, hd_node_subject(cx, subject));
  hd_launches launches = hd_lower_kernel(cx, hd_kernel_create(cx, network, nodes));
  hd_subject_pop(cx);
  const char *layers = label_of(cx, nodes);
  HD_EACH (launch, launches)
    (*launch)->label = (*launch)->label ? hd_format(cx, "%s [%s]", layers, (*launch)->label) : layers;
  return launches;
}

static bool computes_layer(hd_nodes nodes, const char *layer) {
  HD_EACH (node, nodes)
    if (!layer || ((*node)->name && strcmp((*node)->name, layer) == 0)) return true;
  return false;
}

static hd_launches lower_graph(hd_context *cx, hd_graph *graph, const hd_compile_settings *settings,
                               const char *layer) {
  hd_network *network = analyse(cx, graph, settings);
  hd_launches all = {0};
  for (int i = 0; i < graph->nodes.count; i++) {
    hd_nodes nodes = hd_kernel_nodes(cx, network, graph->nodes.items[i]);
    hd_launches launches = computes_layer(nodes, layer) ? lower_nodes(cx, network, nodes) : (hd_launches){0};
    HD_EACH (launch, launches) HD_PUSH(cx, all, *launch);
    report(settings, "scheduling layers", i + 1, graph->nodes.count);
  }
  return all;
}

// ---- The plan ----

static hd_plan_tensor *tensors_of(hd_context *cx, const hd_port *ports, int count) {
  hd_plan_tensor *tensors = HD_ARRAY(cx, hd_plan_tensor, count);
  for (int i = 0; i < count; i++)
    tensors[i] = (hd_plan_tensor){ports[i].name, ports[i].value->type, ports[i].value->shape};
  return tensors;
}

static hd_plan_launch plan_launch(hd_context *cx, const hd_launch *launch, hd_dependencies dependencies) {
  hd_plan_argument *arguments = HD_ARRAY(cx, hd_plan_argument, launch->memories.count);
  for (int i = 0; i < launch->memories.count; i++) arguments[i] = launch->memories.items[i]->place;
  return (hd_plan_launch){.label = launch->label,
                          .threads = (uint32_t)launch->routine.threads,
                          .shared_bytes = (uint32_t)launch->routine.shared_bytes,
                          .scratch_bytes = (uint64_t)launch->routine.scratch_bytes,
                          .tasks = (uint64_t)launch->routine.tasks,
                          .operations = launch->operations,
                          .argument_count = (uint32_t)launch->memories.count,
                          .arguments = arguments,
                          .dependency_count = (uint32_t)dependencies.count,
                          .dependencies = dependencies.items};
}

static void destroy_image(void *image) {
  hd_plan_image_destroy(image);
}

hd_compiled hd_compile_graph(hd_context *cx, hd_graph *graph, const hd_compile_settings *settings) {
  hd_launches launches = lower_graph(cx, graph, settings, NULL);
  // CUDA alone runs launches side by side. That pays while they are small, with tensors that fit in its
  // cache.
  uint64_t spare_bytes = settings->target.api == HD_CUDA ? (uint64_t)settings->target.l2_bytes / 4 : 0;
  hd_memory_plan memory = hd_plan_memory(cx, launches, spare_bytes);
  hd_modules code = hd_compile_modules(cx, launches, settings);
  hd_plan_launch *planned = HD_ARRAY(cx, hd_plan_launch, launches.count);
  for (int i = 0; i < launches.count; i++) {
    planned[i] = plan_launch(cx, launches.items[i], memory.dependencies[i]);
    planned[i].entry = code.entry_of[i];
    planned[i].module = code.module_of[i];
  }
  hd_plan plan = {.target = settings->target,
                  .input_count = (uint32_t)graph->inputs.count,
                  .output_count = (uint32_t)graph->outputs.count,
                  .module_count = (uint32_t)code.modules.count,
                  .launch_count = (uint32_t)launches.count,
                  .inputs = tensors_of(cx, graph->inputs.items, graph->inputs.count),
                  .outputs = tensors_of(cx, graph->outputs.items, graph->outputs.count),
                  .modules = code.modules.items,
                  .launches = planned,
                  .arena_bytes = memory.arena_bytes,
                  .weight_bytes = memory.weight_bytes};

  hd_plan_image *image = HD_NEW(cx, hd_plan_image); // the context's, until nothing more can fail
  void *weights;
  hd_defer(cx, destroy_image, image);
  hd_check(cx, hd_plan_image_create(&plan, image, &weights));
  for (int i = 0; i < memory.weights.count; i++) {
    hd_interpret(cx, memory.weights.items[i]->contents,
                 (char *)weights + memory.weights.items[i]->place.offset);
    report(settings, "packing weights", i + 1, memory.weights.count);
  }
  hd_compiled compiled = {*image, code.compiled};
  *image = (hd_plan_image){0};
  return compiled;
}

// ---- Showing ----

// A name from a model cannot end the comment that it stands in.
static const char *as_comment(hd_context *cx, const char *marker, const char *label) {
  return hd_format(cx, "%s %s", marker, hd_constant_print(cx, hd_constant_word(cx, label)));
}

const char *hd_describe_graph(hd_context *cx, hd_graph *graph, const hd_compile_settings *settings,
                              hd_view view, const char *layer) {
  const hd_target *target = &settings->target;
  hd_launches launches = lower_graph(cx, graph, settings, layer);
  if (layer && !launches.count)
    hd_raise(cx, HD_INVALID, "no kernel computes a layer '%s'; 'heddle show graph' lists the layers", layer);
  const char *marker = view == HD_VIEW_LOOPS ? "#" : target->api == HD_CPU ? ";" : "//";
  hd_text text = {.cx = cx};
  hd_map shown = {.by_text = true};
  HD_EACH (each, launches) {
    const hd_launch *launch = *each;
    const char *entry = hd_entry_name(cx, target, &launch->routine);
    hd_text_line(&text, "%s", as_comment(cx, marker, launch->label));
    if (view == HD_VIEW_LOOPS)
      hd_text_line(&text, "%s", hd_print_routine(cx, &launch->routine));
    else if (hd_map_get(&shown, entry))
      hd_text_line(&text, "%s runs %s, above\n", marker, entry);
    else
      hd_text_line(&text, "%s", hd_unit_source(cx, hd_unit_create(cx, target, &launch->routine, entry)));
    hd_map_put(cx, &shown, entry, launch);
  }
  return hd_text_string(&text);
}
