#include "compiler/driver/compile.h"

#include <inttypes.h>
#include <string.h>

#include "compiler/base/text.h"
#include "compiler/codegen/codegen.h"
#include "compiler/driver/constant_keys.h"
#include "compiler/driver/debug.h"
#include "compiler/driver/load_plan.h"
#include "compiler/driver/modules.h"
#include "compiler/driver/passes.h"
#include "compiler/driver/plan_sizes.h"
#include "compiler/driver/steps.h"
#include "compiler/driver/tuned.h"
#include "compiler/ir/interpret.h"
#include "compiler/ir/print.h"
#include "runtime/program.h"

static hd_plan_parts lower_graph(hd_context *cx, hd_graph *graph, const hd_compile_settings *settings,
                                 const char *layer) {
  hd_lowered_graph lowered =
      hd_lower_graph(cx, graph, hd_prepare_graph(cx, graph, settings), settings, layer);
  if (settings->notes) hd_text_add(settings->notes, "%s", lowered.notes);
  return (hd_plan_parts){hd_launches_of(cx, &settings->target, &lowered), .flow = lowered.network};
}

// ---- The plan ----

static hd_plan_tensor tensor_of(const hd_port *port) {
  return (hd_plan_tensor){port->name, port->value->type, port->value->shape, {0}};
}

void hd_add_ports(hd_context *cx, const hd_graph *graph, hd_plan_parts *parts) {
  HD_EACH (port, graph->inputs) HD_PUSH(cx, parts->inputs, tensor_of(port));
  HD_EACH (port, graph->outputs) HD_PUSH(cx, parts->outputs, tensor_of(port));
  parts->states = graph->states;
  HD_EACH (state, graph->states) // callers see the model's type
    if (graph->inputs.items[state->input].value->is_narrowed)
      parts->inputs.items[state->input].type = parts->outputs.items[state->output].type = HD_F32;
}

static hd_plan_launch plan_launch(hd_context *cx, const hd_launch *launch, hd_launch_numbers dependencies) {
  hd_plan_argument *arguments = HD_ARRAY(cx, hd_plan_argument, launch->memories.count);
  for (int i = 0; i < launch->memories.count; i++) arguments[i] = launch->memories.items[i]->place;
  return (hd_plan_launch){.label = launch->label,
                          .threads = (uint32_t)launch->routine.threads,
                          .shared_bytes = (uint32_t)launch->routine.shared_bytes,
                          .scratch_bytes = (uint64_t)launch->routine.scratch_bytes,
                          .tasks = (uint64_t)launch->routine.tasks,
                          .operations = launch->operations,
                          .typical_operations = launch->typical_operations,
                          .bytes = launch->bytes,
                          .layer = launch->layer,
                          .rules = launch->rules,
                          .argument_count = (uint32_t)launch->memories.count,
                          .arguments = arguments,
                          .dependency_count = (uint32_t)dependencies.count,
                          .dependencies = dependencies.items,
                          .uses_tensor_cores = launch->uses_tensor_cores,
                          .map_count = (uint32_t)launch->routine.maps.count,
                          .maps = launch->routine.maps.items,
                          .bases = launch->routine.bases};
}

// Moves their words out of the arena.
static hd_word_messages place_faults(hd_context *cx, hd_launches launches) {
  hd_word_messages all = {0};
  HD_EACH (launch, launches) {
    HD_EACH (memory, (*launch)->memories) {
      if ((*memory)->fault_message) hd_place_word(cx, *memory, (*memory)->fault_message, &all);
    }
  }
  return all;
}

typedef struct {
  HD_VECTOR(hd_plan_buffer) buffers;
  hd_funcs contents; // of each
} buffer_table;

// Makes each weight a constant of the plan. Those that have one key become one constant.
static buffer_table list_constants(hd_context *cx, hd_memory *const *weights, int count, bool has_keys) {
  buffer_table table = {0};
  hd_func **contents = HD_ARRAY(cx, hd_func *, count);
  for (int i = 0; i < count; i++) contents[i] = weights[i]->contents;
  const hd_digest *keys =
      has_keys ? hd_digest_constants(cx, contents, count) : HD_ARRAY(cx, hd_digest, count);
  hd_map by_key = {.by_text = true};
  for (int i = 0; i < count; i++) {
    uint64_t size = (uint64_t)weights[i]->elements * hd_dtype_size(weights[i]->type);
    hd_digest key = keys[i];
    if (has_keys) HD_DIGEST_ADD(&key, size);
    const char *name = hd_format(cx, "%" PRIx64 " %" PRIx64, key.high, key.low);
    const hd_memory *equal = has_keys ? hd_map_get(&by_key, name) : NULL;
    weights[i]->place =
        equal ? equal->place : (hd_plan_argument){HD_REGION_WEIGHTS, (uint32_t)table.buffers.count, 0};
    if (equal) continue;
    hd_map_put(cx, &by_key, name, weights[i]);
    HD_PUSH(cx, table.buffers, (hd_plan_buffer){{key.low, key.high}, size, HD_BUFFER_CONSTANT});
    HD_PUSH(cx, table.contents, contents[i]);
  }
  return table;
}

hd_compiled hd_assemble_plan(hd_context *cx, const hd_plan_parts *parts,
                             const hd_compile_settings *settings) {
  hd_launches launches = parts->launches;
  hd_word_messages faults = parts->reports_faults ? place_faults(cx, launches) : (hd_word_messages){0};
  hd_formula_table formulas = {0};
  hd_plan_steps steps =
      parts->flow ? hd_plan_steps_of(cx, parts->flow, launches, &faults, &formulas) : (hd_plan_steps){0};
  hd_pass_state state = {&settings->target, .launches = launches};
  hd_run_passes(cx, HD_MEMORY_PHASE, &state);
  hd_memory_plan memory = state.memory;
  hd_modules code = hd_compile_modules(cx, launches, settings);
  buffer_table table =
      list_constants(cx, memory.weights.items, memory.weights.count, parts->shares_constants);
  hd_plan_launch *planned = HD_ARRAY(cx, hd_plan_launch, launches.count);
  for (int i = 0; i < launches.count; i++) {
    planned[i] = plan_launch(cx, launches.items[i], memory.dependencies[i]);
    planned[i].live_tasks = hd_formula_for(cx, &formulas, launches.items[i]->routine.live_tasks);
    planned[i].live_operations = hd_formula_if_live(cx, &formulas, launches.items[i]->live_operations);
    planned[i].live_bytes = hd_formula_if_live(cx, &formulas, launches.items[i]->live_bytes);
    planned[i].maps = hd_maps_with_formulas(cx, &formulas, planned[i].maps, (int)planned[i].map_count);
    planned[i].entry = code.entry_of[i];
    planned[i].module = code.module_of[i];
  }
  hd_plan plan = {.target = settings->target,
                  .input_count = (uint32_t)parts->inputs.count,
                  .output_count = (uint32_t)parts->outputs.count,
                  .module_count = (uint32_t)code.modules.count,
                  .launch_count = (uint32_t)launches.count,
                  .inputs = parts->inputs.items,
                  .outputs = parts->outputs.items,
                  .state_count = (uint32_t)parts->states.count,
                  .states = parts->states.items,
                  .modules = code.modules.items,
                  .launches = planned,
                  .fault_count = (uint32_t)faults.count,
                  .fault_messages = faults.items,
                  .step_count = (uint32_t)steps.count,
                  .steps = steps.items,
                  .arena_bytes = memory.arena_bytes,
                  .buffer_count = (uint32_t)table.buffers.count,
                  .buffers = table.buffers.items};
  hd_add_sizes(cx, &formulas, &plan);
  if (!parts->reports_faults) plan.condition_count = 0;
  hd_compiled compiled = {.kernels_compiled = code.compiled,
                          .contents = table.contents.items,
                          .buffer_count = table.contents.count,
                          .fill = parts->fill,
                          .settings = HD_COPY(cx, hd_compile_settings, settings, 1)};
  hd_check(cx, hd_plan_image_create(&plan, &compiled.image));
  return compiled;
}

void hd_pack_constant(hd_context *cx, const hd_compiled *compiled, uint32_t index, void *out) {
  const hd_compile_settings *settings = compiled->settings;
  compiled->fill(cx, compiled->contents[index], out);
  if (settings->progress)
    settings->progress(settings->progress_state, "packing weights", (int)index + 1, compiled->buffer_count);
}

hd_compiled hd_compile_graph(hd_context *cx, hd_graph *graph, const hd_compile_settings *settings) {
  hd_plan_parts parts = lower_graph(cx, graph, settings, NULL);
  parts.fill = hd_interpret_constant;
  parts.reports_faults = true;
  parts.shares_constants = settings->shares_constants;
  hd_debug_launches(cx, &settings->target, parts.launches);
  hd_add_ports(cx, graph, &parts);
  return hd_assemble_plan(cx, &parts, settings);
}

static void destroy_program(void *program) {
  hd_program_destroy(program);
}

hd_program *hd_load_in_context(hd_context *cx, hd_device *device, hd_compiled compiled) {
  hd_program *program;
  hd_check(cx, hd_load_plan(cx, device, NULL, &compiled, &program));
  hd_defer(cx, destroy_program, program);
  return program;
}

// ---- Showing ----

// A name from a model cannot end the comment that it stands in.
static const char *as_comment(hd_context *cx, const char *marker, const char *label) {
  return hd_format(cx, "%s %s", marker, hd_string_print(cx, label));
}

const char *hd_describe_graph(hd_context *cx, hd_graph *graph, const hd_compile_settings *settings,
                              hd_view view, const char *layer) {
  const hd_target *target = &settings->target;
  hd_launches launches = lower_graph(cx, graph, settings, layer).launches;
  if (layer && !launches.count)
    hd_raise(cx, HD_INVALID, "no kernel computes a layer '%s'; 'heddle show graph' lists the layers", layer);
  const char *marker = view == HD_VIEW_LOOPS                              ? "#"
                       : target->api == HD_CPU && !hd_target_is_c(target) ? ";"
                                                                          : "//";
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
      hd_text_line(&text, "%s", hd_unit_source(cx, hd_translate(cx, target, &launch->routine, entry)));
    hd_map_put(cx, &shown, entry, launch);
  }
  return hd_text_string(&text);
}
