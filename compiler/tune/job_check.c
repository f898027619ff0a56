// Checking a candidate's values. Its kernel is cut out of the network and run on random inputs, with the real
// weights, beside what the default rules make of the same nodes with no chain. Every element is compared: a
// network's outputs would hide a wrong corner. Where sizes vary, that is done for each sample, with NaNs past
// the live sizes.
#include <math.h>
#include <string.h>

#include "compiler/ir/interpret.h"
#include "compiler/measure/live.h"
#include "compiler/measure/values.h"
#include "compiler/tune/worker.h"
#include "runtime/program.h"
#include "runtime/system.h"

// The nodes between values that both networks store.
typedef struct {
  hd_network *networks[2]; // the default's, and the candidate's
  hd_nodes nodes;
  hd_values inputs, outputs;
  hd_map seen;
} cut;

typedef struct {
  hd_program *program;
  hd_tensor *inputs; // the cut's, and then one for each size that the model's inputs give
  hd_buffer *outputs;
  const int32_t *words; // of its sizes
  double ms;            // of its last run
} side;

static void gather(hd_context *cx, cut *c, hd_node *node) {
  if (hd_map_get(&c->seen, node)) return;
  hd_map_put(cx, &c->seen, node, node);
  HD_EACH (each, node->inputs) {
    hd_value *input = *each;
    if (input->is_constant || hd_map_get(&c->seen, input)) continue;
    hd_map_put(cx, &c->seen, input, input);
    if (hd_facts_of_value(cx, c->networks[0], input)->is_stored &&
        hd_facts_of_value(cx, c->networks[1], input)->is_stored)
      HD_PUSH(cx, c->inputs, input);
    else
      gather(cx, c, input->producer);
  }
  HD_PUSH(cx, c->nodes, node);
}

static cut cut_out(hd_context *cx, hd_network *reference, hd_network *candidate, hd_nodes nodes) {
  hd_node *last = nodes.items[nodes.count - 1];
  cut c = {.networks = {reference, candidate}, .outputs = last->outputs};
  gather(cx, &c, last);
  return c;
}

// Gives a value a memory of its own, which is as the old one was, so that the kernel's code stays the same.
static void own_memory(hd_context *cx, hd_network *network, const hd_value *value) {
  hd_value_facts *facts = hd_facts_of_value(cx, network, value);
  HD_ASSERT(cx, facts->slot);
  facts->slot = HD_COPY(cx, hd_slot, facts->slot, 1);
  facts->slot->memory = HD_COPY(cx, hd_memory, facts->slot->memory, 1);
}

// Once the kernel has been lowered, moves that memory out of the arena.
static hd_plan_tensor make_port(hd_context *cx, hd_network *network, const hd_value *value, hd_region region,
                                int index) {
  hd_memory *memory = hd_facts_of_value(cx, network, value)->slot->memory;
  memory->place = (hd_plan_argument){region, (uint32_t)index, 0};
  return (hd_plan_tensor){"", memory->type, {1, {memory->elements}}, {0}};
}

static side load_side(hd_context *cx, hd_worker *w, const cut *c, hd_network *network, hd_plan_parts parts) {
  side s = {.inputs = HD_ARRAY(cx, hd_tensor, c->inputs.count + w->ranges.count),
            .outputs = HD_ARRAY(cx, hd_buffer, c->outputs.count)};
  HD_EACH (value, c->inputs) own_memory(cx, network, *value);
  HD_EACH (value, c->outputs) own_memory(cx, network, *value);
  HD_EACH (node, c->nodes) {
    hd_nodes nodes = hd_kernel_nodes(cx, network, *node);
    hd_launches launches = nodes.count ? hd_lower_nodes(cx, network, nodes) : (hd_launches){0};
    HD_EACH (launch, launches) HD_PUSH(cx, parts.launches, *launch);
  }
  for (int i = 0; i < c->inputs.count; i++) {
    hd_plan_tensor port = make_port(cx, network, c->inputs.items[i], HD_REGION_INPUT, i);
    size_t size = hd_plan_tensor_bytes(&port);
    s.inputs[i] = (hd_tensor){port.type, port.shape, hd_buffer_create(cx, size), size};
    HD_PUSH(cx, parts.inputs, port);
  }
  for (int i = 0; i < c->outputs.count; i++) {
    hd_plan_tensor port = make_port(cx, network, c->outputs.items[i], HD_REGION_OUTPUT, i);
    size_t size = hd_plan_tensor_bytes(&port);
    s.outputs[i] = (hd_buffer){hd_buffer_create(cx, size), size};
    HD_PUSH(cx, parts.outputs, port);
  }
  for (int at = 0, number = 0; at < w->ranges.count; at++) {
    if (!hd_has_own_size(w->ranges, at)) continue;
    int64_t size = hd_size_from(cx, hd_sizes_of(cx)->variables.items[number++]->var);
    HD_PUSH(cx, parts.inputs, (hd_plan_tensor){"", HD_I32, hd_shape_to_carry(size), {0}});
  }
  s.program = hd_worker_load(cx, w, &parts, cx);
  return s;
}

static void set_sizes(hd_context *cx, const hd_worker *w, const cut *c, side *s, const hd_tensor *sample) {
  hd_ranges exact = hd_exact_ranges(cx, sample, w->file->inputs.count);
  hd_tensor *next = &s->inputs[c->inputs.count];
  for (int at = 0; at < exact.count; at++)
    if (hd_has_own_size(w->ranges, at))
      *next++ = (hd_tensor){.type = HD_I32, .shape = hd_shape_to_carry(exact.axes[at].most)};
  s->program = hd_view_in_context(cx, cx, s->program, s->inputs);
  s->words = hd_keep_words(cx, s->program);
}

static void run_side(hd_context *cx, const cut *c, side *s) {
  hd_worker_mark_run();
  double start_ms = hd_now_ms();
  hd_check(cx, hd_program_run(s->program, s->inputs, hd_program_input_count(s->program), s->outputs,
                              c->outputs.count));
  s->ms = hd_now_ms() - start_ms;
  hd_worker_mark_run();
}

static hd_view_of_slot view_of(hd_context *cx, const cut *c, const side sides[2], int which,
                               const hd_value *value, const void *bytes) {
  const hd_slot *slot = hd_facts_of_value(cx, c->networks[which], value)->slot;
  return (hd_view_of_slot){hd_slot_in_run(cx, slot, value->shape.rank, sides[which].words), (char *)bytes};
}

static double tolerance_of(const hd_worker *w, const cut *c, const hd_value *output) {
  double tolerance = hd_kernel_tolerance(output->type, w->settings.precision);
  HD_EACH (node, c->nodes)
    HD_EACH (value, (*node)->outputs)
      if (hd_is_half((*value)->type))
        tolerance = fmax(tolerance, hd_kernel_tolerance((*value)->type, w->settings.precision));
  return tolerance;
}

static hd_comparison compare_sides(hd_context *cx, const hd_worker *w, const cut *c, side sides[2],
                                   uint64_t seed, double lowest) {
  for (int i = 0; i < c->inputs.count; i++) {
    const hd_value *value = c->inputs.items[i];
    hd_view_of_slot views[] = {view_of(cx, c, sides, 0, value, sides[0].inputs[i].data),
                               view_of(cx, c, sides, 1, value, sides[1].inputs[i].data)};
    hd_shape shape = hd_shape_in_run(cx, value->shape, sides[0].words);
    for (int which = 0; which < 2; which++) memset(views[which].bytes, 0xff, sides[which].inputs[i].size);
    hd_fill_views(&shape, views, seed + ((uint64_t)i << 32), lowest);
  }
  // The candidate goes first, so that no memory on the device holds the right answer yet.
  run_side(cx, c, &sides[1]);
  run_side(cx, c, &sides[0]);
  hd_comparison result = {0};
  for (int i = 0; i < c->outputs.count && !result.differing && !result.is_blind; i++) {
    const hd_value *value = c->outputs.items[i];
    hd_view_of_slot views[] = {view_of(cx, c, sides, 0, value, sides[0].outputs[i].data),
                               view_of(cx, c, sides, 1, value, sides[1].outputs[i].data)};
    hd_shape shape = hd_shape_in_run(cx, value->shape, sides[0].words);
    result = hd_compare_views(&shape, views, tolerance_of(w, c, value));
  }
  return result;
}

void hd_job_check(hd_context *cx, hd_worker *w) {
  int place = (int)hd_take_int(&w->request);
  HD_ASSERT(cx, place >= 0 && place < w->places.count);
  hd_choices *choices = hd_plain_choices(cx, w);
  choices[place].record = hd_take_record(cx, w);
  uint64_t seed = (uint64_t)hd_take_int(&w->request);
  hd_worker_take_code(cx, w);
  hd_network *candidate = hd_worker_arrange(cx, w, choices);
  cut c = cut_out(cx, hd_worker_arrange(cx, w, hd_plain_choices(cx, w)), candidate,
                  hd_nodes_chosen_by(cx, candidate, &choices[place]));
  side sides[2];
  for (int i = 0; i < 2; i++)
    sides[i] = load_side(cx, w, &c, c.networks[i], (hd_plan_parts){.fill = hd_interpret});

  // A kernel that reads a count gives its results elsewhere.
  if (hd_plan_has_counts(hd_program_plan(sides[1].program)))
    hd_raise(cx, HD_UNSUPPORTED, "its values cannot be checked, since they depend on a count");

  hd_comparison result = {0};
  for (int at = 0; at < w->samples.count && !result.differing && !result.is_blind; at++, seed++) {
    for (int i = 0; i < 2; i++) set_sizes(cx, w, &c, &sides[i], w->samples.items[at]);
    result = compare_sides(cx, w, &c, sides, seed, -1);
    if (result.is_blind && !result.differing)
      result = compare_sides(cx, w, &c, sides, seed, 0.125); // a root or a log
  }
  hd_put_text(&w->reply, result.differing ? hd_comparison_print(cx, result)
                         : result.is_blind
                             ? "its values cannot be checked, since the default's are not finite"
                             : "");
  double excess_ms = sides[1].ms - sides[0].ms;
  HD_PUT(&w->reply, excess_ms);
}

void hd_rehearse_kernel(hd_context *cx, hd_worker *w, hd_network *network, hd_nodes nodes) {
  cut c = cut_out(cx, network, network, nodes);
  side s = load_side(cx, w, &c, network, (hd_plan_parts){.fill = hd_fill_weight});
  set_sizes(cx, w, &c, &s, w->samples.items[w->samples.count - 1]);
  run_side(cx, &c, &s);
}
