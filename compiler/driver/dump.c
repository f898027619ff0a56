#include "compiler/driver/dump.h"

#include <inttypes.h>
#include <string.h>

#include "compiler/driver/passes.h"
#include "compiler/driver/tuned.h"
#include "compiler/import/net/net.h"
#include "compiler/ir/print.h"
#include "compiler/ir/sizes.h"

typedef struct {
  hd_phase phase;
  const char *layer; // or NULL
  const char *label; // of the launch that the code phase has a copy of
  hd_text text;
  hd_map numbers; // of values and memories, in order of appearance
  int values, memories;
} dumper;

static int number_of(hd_context *cx, dumper *d, const void *thing, int *count) {
  if (!hd_map_get(&d->numbers, thing))
    hd_map_put(cx, &d->numbers, thing, HD_COPY(cx, int, &(int){(*count)++}, 1));
  return *(int *)hd_map_get(&d->numbers, thing);
}

static const char *memory_text(hd_context *cx, dumper *d, const hd_memory *memory) {
  if (memory->place.region == HD_REGION_INPUT) return hd_format(cx, "input %u", memory->place.index);
  if (memory->place.region == HD_REGION_OUTPUT) return hd_format(cx, "output %u", memory->place.index);
  return hd_format(cx, "%s %d", memory->place.region == HD_REGION_ARENA ? "tensor" : "weights",
                   number_of(cx, d, memory, &d->memories));
}

// ---- Networks ----

static const char *value_text(hd_context *cx, dumper *d, const hd_value *value) {
  return value->is_constant ? "constant" : hd_format(cx, "v%d", number_of(cx, d, value, &d->values));
}

static void dump_value(hd_context *cx, dumper *d, hd_network *network, const hd_value *value) {
  const hd_value_facts *facts = hd_facts_of_value(cx, network, value);
  int64_t order[HD_MAX_RANK];
  for (int place = 0; place < value->shape.rank; place++) order[place] = facts->order[place];
  hd_text line = {.cx = cx};
  hd_text_add(&line, "%s: %s%s, axes %s", value_text(cx, d, value), hd_type_name(value->type),
              hd_sizes_text(cx, value->shape.dims, value->shape.rank),
              hd_format_list(cx, order, value->shape.rank));
  if (facts->is_stored) hd_text_item(&line, "stored");
  if (facts->slot) hd_text_add(&line, " in %s", memory_text(cx, d, facts->slot->memory));
  if (facts->slot && facts->slot->offset) hd_text_add(&line, " from element %" PRId64, facts->slot->offset);
  if (facts->replaced_by) hd_text_add(&line, ", until %s replaces it", value_text(cx, d, facts->replaced_by));
  if (facts->whole) hd_text_add(&line, ", as a part of %s", value_text(cx, d, facts->whole));
  hd_text_line(&d->text, "  %s", hd_text_string(&line));
}

static void dump_node(hd_context *cx, dumper *d, hd_network *network, const hd_node *node) {
  const hd_node_facts *facts = hd_facts_of_node(network, node);
  hd_text operands = {.cx = cx}, notes = {.cx = cx};
  HD_EACH (input, node->inputs) hd_text_item(&operands, value_text(cx, d, *input));
  hd_text_item(&notes, facts->is_anchor ? "anchor" : facts->is_move ? "move" : "map");
  if (facts->recipe->rule) hd_text_item(&notes, "with a rule");
  if (facts->library_call) hd_text_item(&notes, "on cuDNN");
  if (facts->chain) hd_text_item(&notes, "in a chain");
  if (facts->is_attached) hd_text_item(&notes, "attached");
  if (facts->is_elided) hd_text_item(&notes, "elided");
  hd_text_line(&d->text, "%s(%s) as %s: %s", hd_op_name(node->op), hd_text_string(&operands),
               hd_string_print(cx, node->name ? node->name : ""), hd_text_string(&notes));
  HD_EACH (output, node->outputs) dump_value(cx, d, network, *output);
}

static void dump_network(hd_context *cx, dumper *d, hd_network *network) {
  HD_EACH (input, network->graph->inputs) {
    if (d->layer) break;
    hd_text_line(&d->text, "input %s", hd_string_print(cx, input->name));
    dump_value(cx, d, network, input->value);
  }
  HD_EACH (node, network->graph->nodes)
    if (!d->layer || ((*node)->name && strcmp((*node)->name, d->layer) == 0))
      dump_node(cx, d, network, *node);
}

// ---- Kernels and launches ----

static void dump_stages(hd_context *cx, dumper *d, const hd_pass_state *s) {
  hd_text_line(&d->text, "# %s", hd_string_print(cx, hd_kernel_label(cx, s->nodes)));
  HD_EACH (each, s->kernel->stages) {
    const hd_stage *stage = *each;
    const hd_loop *at = stage->placement == HD_INSIDE ? stage->compute_at : NULL;
    hd_text loops = {.cx = cx};
    HD_EACH (loop, stage->nest)
      hd_text_item(&loops, hd_format(cx, "%s %s", hd_loop_kind_name((*loop)->kind), (*loop)->name));
    hd_text_line(&d->text, "%s at %s: %s", stage->path,
                 at ? hd_format(cx, "loop %s of %s", at->name, at->stage->path) : "the root",
                 hd_text_string(&loops));
  }
  hd_text_add(&d->text, "\n");
}

static void dump_memory(hd_context *cx, dumper *d, const hd_pass_state *s) {
  hd_text_line(&d->text, "arena of %" PRIu64 " bytes", s->memory.arena_bytes);
  for (int i = 0; i < s->launches.count; i++) {
    const hd_launch *launch = s->launches.items[i];
    hd_text earlier = {.cx = cx};
    HD_EACH (other, s->memory.dependencies[i]) hd_text_item(&earlier, hd_format(cx, "%u", *other));
    hd_text_line(&d->text, "launch %d computes %s%s%s", i, hd_string_print(cx, launch->label),
                 earlier.length ? " after " : "", hd_text_string(&earlier));
    for (int j = 0; j < launch->memories.count; j++) {
      const hd_memory *memory = launch->memories.items[j];
      hd_text_line(
          &d->text, "  %s %s%s", launch->routine.arguments.items[j]->is_written ? "writes" : "reads",
          memory_text(cx, d, memory),
          memory->place.region == HD_REGION_ARENA ? hd_format(cx, " at %" PRIu64, memory->place.offset) : "");
    }
  }
}

static void dump(hd_context *cx, const hd_pass_state *s, void *watcher) {
  dumper *d = watcher;
  if (d->phase == HD_GRAPH_PHASE)
    hd_text_add(&d->text, "%s", hd_net_print(cx, s->graph, d->layer));
  else if (d->phase == HD_NETWORK_PHASE)
    dump_network(cx, d, s->network);
  else if (d->phase == HD_MEMORY_PHASE)
    dump_memory(cx, d, s);
  else if (s->kernel && !s->launches.count)
    dump_stages(cx, d, s);
  else
    HD_EACH (launch, s->launches)
      hd_text_line(&d->text, "# %s\n%s", hd_string_print(cx, d->label ? d->label : (*launch)->label),
                   hd_print_routine(cx, &(*launch)->routine));
}

// ---- Running the passes ----

// Tuned records can make the network phase, and all after it, run again. Only the last try counts.
static void start_again(hd_context *cx, const hd_pass_state *s, void *watcher) {
  dumper *d = watcher;
  *d = (dumper){d->phase, d->layer, .text = {.cx = cx}};
  if (d->phase == HD_NETWORK_PHASE) dump(cx, s, d);
}

// Runs the phases up to the dumper's, and compiles no code.
static void run_phases(hd_context *cx, hd_graph *graph, const hd_compile_settings *settings, dumper *d) {
  const hd_schedules *schedules = hd_prepare_graph(cx, graph, settings);
  if (d->phase == HD_GRAPH_PHASE) return;
  hd_lowered_graph lowered = hd_lower_graph(cx, graph, schedules, settings, d->layer);
  if (d->phase > HD_NETWORK_PHASE && d->layer && !lowered.kernels.count)
    hd_raise(cx, HD_INVALID, "no kernel computes a layer '%s'; 'heddle show graph' lists the layers",
             d->layer);
  if (d->phase <= HD_KERNEL_PHASE) return;
  hd_pass_state plan = {&settings->target, .launches = hd_launches_of(cx, &settings->target, &lowered)};
  hd_run_passes(cx, HD_MEMORY_PHASE, &plan);
  for (int i = 0; d->phase == HD_CODE_PHASE && i < plan.launches.count; i++) {
    d->label = plan.launches.items[i]->label;
    hd_run_passes(cx, HD_CODE_PHASE,
                  &(hd_pass_state){plan.target, .launches = {plan.launches.items + i, 1, 1}});
  }
}

const char *hd_list_passes(hd_context *cx, hd_graph *graph, const hd_compile_settings *settings) {
  static const char *const phases[] = {"graph", "network", "kernel", "plan", "memory", "code"};
  run_phases(cx, graph, settings, &(dumper){.phase = HD_CODE_PHASE});
  hd_text text = {.cx = cx};
  hd_pass_records records = hd_pass_records_of(cx);
  hd_text_line(&text, "%-20s %-8s %9s", "pass", "phase", "ms");
  HD_EACH (pass, records)
    if (pass->has_run) hd_text_line(&text, "%-20s %-8s %9.2f", pass->name, phases[pass->phase], pass->ms);
  return hd_text_string(&text);
}

const char *hd_dump_after(hd_context *cx, hd_graph *graph, const hd_compile_settings *settings,
                          const char *name, const char *layer) {
  hd_pass_records records = hd_pass_records_of(cx);
  hd_pass_record *wanted = NULL, *restart = NULL;
  HD_EACH (pass, records) {
    if (strcmp(pass->name, name) == 0) wanted = pass;
    if (pass->phase == HD_NETWORK_PHASE) restart = pass;
  }
  if (!wanted) hd_raise(cx, HD_INVALID, "there is no pass '%s'; 'heddle show passes' lists them", name);
  dumper *d = HD_NEW(cx, dumper);
  *d = (dumper){wanted->phase, layer, .text = {.cx = cx}};
  wanted->watch = dump;
  if (wanted->phase == HD_NETWORK_PHASE) restart = wanted;
  restart->watch = start_again;
  wanted->watcher = restart->watcher = d;
  run_phases(cx, graph, settings, d);
  if (!wanted->has_run)
    hd_raise(cx, HD_INVALID,
             "the pass '%s' does not run for this target; 'heddle show passes' lists those that do", name);
  return hd_text_string(&d->text);
}
