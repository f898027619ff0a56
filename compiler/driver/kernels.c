#include "compiler/driver/kernels.h"

#include <string.h>

#include "compiler/codegen/codegen.h"
#include "compiler/driver/passes.h"
#include "compiler/engine/engine.h"
#include "compiler/gpu/hooks.h"
#include "compiler/opencv/translate.h"

// A rule that was translated says that it stands where its original does.
hd_schedules *hd_load_rules(hd_context *cx, const hd_graph *graph, const hd_compile_settings *settings) {
  int count = settings->schedule_count;
  hd_source *files = HD_COPY(cx, hd_source, settings->schedules, count);
  hd_map origins = {0}; // by file
  for (int i = 0; i < count; i++) {
    if (!hd_is_opencv_schedule(&files[i])) continue;
    hd_translation translation =
        hd_translate_opencv(cx, &settings->schedules[i], graph, settings->target.api, settings->notes);
    files[i] = translation.rules;
    hd_map_put(cx, &origins, &files[i], HD_COPY(cx, hd_map, &translation.origins, 1));
  }
  hd_schedules *schedules =
      hd_schedules_create(cx, graph->library, hd_usable_target(cx, &settings->target), files, count);
  schedules->precision = settings->precision;
  schedules->engines = settings->engines;
  HD_EACH (rule, schedules->rules) {
    const hd_map *by_layer = hd_map_get(&origins, (*rule)->where.source);
    if (by_layer) (*rule)->where = *(const hd_location *)hd_map_get(by_layer, (*rule)->layer);
  }
  return schedules;
}

const hd_schedules *hd_prepare_graph(hd_context *cx, hd_graph *graph, const hd_compile_settings *settings) {
  hd_pass_state state = {&settings->target, .settings = settings, .graph = graph};
  hd_run_passes(cx, HD_GRAPH_PHASE, &state);
  return state.schedules;
}

hd_network *hd_arrange_network(hd_context *cx, hd_graph *graph, const hd_schedules *schedules) {
  hd_pass_state state = {schedules->target, .graph = graph, .schedules = schedules};
  hd_run_passes(cx, HD_NETWORK_PHASE, &state);
  return state.network;
}

hd_node *hd_main_node(const hd_network *network, hd_nodes nodes) {
  HD_EACH (node, nodes)
    if (hd_facts_of_node(network, *node)->is_anchor) return *node;
  return nodes.items[nodes.count - 1];
}

hd_choices *hd_kernel_choices(const hd_network *network, hd_nodes nodes) {
  const hd_choosing *choosing = network->schedules->choosing;
  const hd_node *main = hd_main_node(network, nodes);
  const hd_chain *chain = hd_facts_of_node(network, main)->chain;
  if (chain) main = chain->anchors.items[0];
  hd_choices *own = choosing ? hd_map_get(&choosing->by_definition, main->definition) : NULL;
  return own && chain ? own->chains[chain->anchors.count] : own;
}

static const char *name_of(const hd_node *node) {
  return node->name && *node->name ? node->name : hd_op_name(node->op);
}

const char *hd_kernel_label(hd_context *cx, hd_nodes nodes) {
  hd_text label = {.cx = cx};
  const char *previous = "";
  HD_EACH (node, nodes) {
    const char *name = name_of(*node);
    if (strcmp(name, previous) != 0) hd_text_item(&label, name);
    previous = name;
  }
  return hd_text_string(&label);
}

static hd_block_spans loops_around(hd_context *cx, const hd_graph *graph, int block) {
  hd_block_spans loops = {0};
  HD_EACH (step, graph->steps) {
    hd_block_span body = {step->block + 1, graph->steps.items[step->partner].block};
    if (step->kind == HD_STEP_LOOP && body.first <= block && block <= body.last) HD_PUSH(cx, loops, body);
  }
  return loops;
}

hd_launches hd_build_launches(hd_context *cx, hd_network *network, hd_nodes nodes, hd_kernel *kernel) {
  hd_node *main = hd_main_node(network, nodes);
  const hd_choices *choices = hd_kernel_choices(network, nodes);
  const hd_lowering_hooks *hooks = network->schedules->target->api == HD_CPU ? &hd_cpu_hooks : &hd_gpu_hooks;
  hd_launches launches = kernel ? hd_lower_kernel(cx, kernel, hooks)
                                : hd_lower_around_call(cx, network, main, nodes.items[nodes.count - 1]);
  const char *layers = hd_kernel_label(cx, nodes);
  HD_EACH (each, launches) {
    hd_launch *launch = *each;
    launch->label = launch->label ? hd_format(cx, "%s [%s]", layers, launch->label) : layers;
    launch->layer = name_of(main);
    launch->block = main->block;
    launch->loops = loops_around(cx, network->graph, main->block);
    if (!choices || !choices->record) continue;
    launch->has_users_rule = true;
    launch->rules =
        hd_format(cx, "%s%s", launch->rules, hd_rule_line(cx, "tuned record", choices->record->where));
  }
  return launches;
}

hd_launches hd_lower_nodes(hd_context *cx, hd_network *network, hd_nodes nodes) {
  hd_choosing *choosing = network->schedules->choosing;
  hd_choices *choices = hd_kernel_choices(network, nodes);
  if (choosing) choosing->kernel = choices;
  hd_subject_push(cx, hd_node_subject(cx, hd_main_node(network, nodes)));
  hd_pass_state state = {network->schedules->target, .network = network, .nodes = nodes};
  hd_run_passes(cx, HD_KERNEL_PHASE, &state);
  if (choices && state.kernel) hd_choices_check_used(cx, choices);
  hd_subject_pop(cx);
  return state.launches;
}

const char *hd_describe_rules(hd_context *cx, hd_graph *graph, const hd_compile_settings *settings) {
  if (!settings->schedule_count)
    hd_raise(cx, HD_INVALID, "there is no schedule to show: name one with --schedule");
  const hd_source *files = hd_prepare_graph(cx, graph, settings)->user_files;
  hd_text text = {.cx = cx};
  for (int i = 0; i < settings->schedule_count; i++)
    hd_text_add(&text, "%s# %s\n%s", i ? "\n" : "", hd_string_print(cx, files[i].path), files[i].text);
  return hd_text_string(&text);
}
