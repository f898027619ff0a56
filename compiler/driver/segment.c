#include "compiler/driver/segment.h"

#include "runtime/program.h"
#include "runtime/system.h"

#include <string.h>

// ---- Building ----

typedef struct {
  hd_context *cx, *own; // the graph's, and the segment's
  hd_model *model;
  hd_digest position;
  hd_graph *graph;
  const hd_given_input *given;
  hd_text *notes;
  hd_segment *segment;
  hd_map slots; // from a value to its number
} builder;

static int slot_of(builder *b, hd_value *value) {
  int *slot = hd_map_get(&b->slots, value);
  if (slot) return *slot;
  hd_segment *segment = b->segment;
  slot = HD_NEW(b->cx, int);
  *slot = segment->slot_count++;
  hd_map_put(b->cx, &b->slots, value, slot);
  if (!value->is_constant) return *slot;
  const void *data = hd_value_data(b->cx, value);
  HD_PUSH(segment->cx, segment->constants, (hd_segment_constant){.slot = *slot});
  hd_host_tensor *kept = &segment->constants.items[segment->constants.count - 1].value;
  void *copy = hd_host_tensor_create(b->cx, value->type, &value->shape, NULL, kept);
  if (kept->tensor.size) memcpy(copy, data, kept->tensor.size);
  return *slot;
}

static hd_slot_numbers slots_of(builder *b, hd_values values) {
  hd_slot_numbers numbers = {0};
  HD_EACH (value, values) HD_PUSH(b->segment->cx, numbers, slot_of(b, *value));
  return numbers;
}

// Gives the key of the plan.
static hd_digest note_needs(builder *b) {
  hd_segment *segment = b->segment;
  hd_digest key = b->model->recipe;
  hd_digest_add_text(&key, "segment");
  HD_DIGEST_ADD(&key, b->position);
  HD_DIGEST_ADD(&key, hd_sizes_of(b->cx)->room_level);
  for (int at = 0; at < b->graph->inputs.count; at++) {
    hd_value *input = b->graph->inputs.items[at].value;
    const hd_given_input *given = &b->given[at];
    hd_need need = {HD_NEEDS_NOTHING, {0}};
    if (!input->is_unseen) need = (hd_need){HD_NEEDS_SHAPE, {given->type, given->shape, NULL, 0}};
    if (given->is_pinned) {
      size_t size = hd_dense_bytes(given->type, &given->shape);
      need = (hd_need){HD_NEEDS_VALUES,
                       {given->type, given->shape, hd_copy(segment->cx, given->data, size, 1), size}};
      hd_digest_add(&key, need.tensor.data, size);
    }
    HD_DIGEST_ADD(&key, need.kind);
    HD_DIGEST_ADD(&key, need.tensor.type);
    hd_digest_add(&key, need.tensor.shape.dims, (size_t)need.tensor.shape.rank * sizeof(int64_t));
    HD_PUSH(segment->cx, segment->needs, need);
    slot_of(b, input);
  }
  return key;
}

// An input that no kernel reads need not reach the device.
static void drop_unread_inputs(hd_context *cx, hd_graph *graph) {
  hd_map read = {0};
  HD_EACH (node, graph->nodes)
    HD_EACH (input, (*node)->inputs) hd_map_put(cx, &read, *input, *input);
  int kept = 0;
  HD_EACH (input, graph->inputs)
    if (hd_map_get(&read, input->value)) graph->inputs.items[kept++] = *input;
  graph->inputs.count = kept;
}

static void connect(builder *b) {
  hd_segment *segment = b->segment;
  hd_context *own = b->own;
  const hd_handover *handover = b->graph->handover;
  HD_EACH (input, b->graph->inputs) HD_PUSH(own, segment->program_inputs, slot_of(b, input->value));
  HD_EACH (output, b->graph->outputs) HD_PUSH(own, segment->program_outputs, slot_of(b, output->value));
  HD_EACH (each, handover->steps) {
    const hd_host_step *step = *each;
    hd_segment_step copy = {step->op, hd_format(own, "%s", step->subject), slots_of(b, step->inputs),
                            slots_of(b, step->results)};
    copy.op.name = hd_format(own, "%s", step->op.name);
    copy.op.settings = hd_copy(own, step->op.settings, step->op.settings_size, 1);
    HD_PUSH(own, segment->steps, copy);
  }
  segment->handed = slots_of(b, handover->tensors);
  segment->rest = handover->rest;
  segment->rest.bytes = hd_copy(own, handover->rest.bytes, handover->rest.size, 1);
  segment->next = hd_digest_of(segment->rest.bytes, segment->rest.size);
}

static void destroy_image(void *image) {
  hd_plan_image_destroy(image);
}

static void load_program(builder *b, hd_digest key) {
  hd_model *model = b->model;
  hd_segment *segment = b->segment;
  segment->program = hd_model_load_cached(b->cx, model, key, NULL, 0);
  if (segment->program) return;
  hd_compile_settings settings = model->settings;
  settings.notes = b->notes;
  hd_compiled *compiled = HD_NEW(b->cx, hd_compiled);
  hd_defer(b->cx, destroy_image, &compiled->image);
  *compiled = hd_compile_graph(b->cx, b->graph, &settings);
  segment->from_cache = false;
  segment->kernels_compiled = compiled->kernels_compiled;
  segment->program = hd_model_load_new(b->cx, model, key, NULL, 0, compiled);
}

static void build(hd_context *own, void *argument) {
  builder *b = argument;
  b->segment = HD_NEW(own, hd_segment);
  *b->segment = (hd_segment){.cx = own, .position = b->position, .from_cache = true};
  hd_digest key = note_needs(b);
  drop_unread_inputs(b->cx, b->graph);
  connect(b);
  if (b->graph->outputs.count) load_program(b, key);
}

// Either context may raise. The segment's is the inner one, since it does not outlive an error.
static void build_in_both(hd_context *cx, void *argument) {
  builder *b = argument;
  hd_check(cx, hd_protect(b->own, build, b));
}

hd_segment *hd_segment_create(hd_context *cx, hd_model *model, hd_digest position, hd_graph *graph,
                              const hd_given_input *given, hd_text *notes) {
  hd_context *own = hd_context_create();
  if (!own) hd_raise(cx, HD_OUT_OF_MEMORY, "out of host memory");
  builder b = {cx, own, model, position, graph, given, notes, NULL, {0}};
  hd_status status = hd_protect(cx, build_in_both, &b);
  if (status && b.segment)
    hd_segment_destroy(b.segment);
  else if (status)
    hd_context_destroy(own);
  hd_check(cx, status);
  return b.segment;
}

void hd_segment_destroy(hd_segment *segment) {
  if (!segment) return;
  HD_EACH (constant, segment->constants) hd_host_tensor_release(&constant->value);
  hd_program_destroy(segment->program);
  hd_context_destroy(segment->cx);
}

// ---- Running ----

static bool is_met(const hd_need *need, const hd_tensor *given) {
  const hd_tensor *wanted = &need->tensor;
  if (need->kind == HD_NEEDS_NOTHING) return true;
  if (given->type != wanted->type || !hd_shape_same(&given->shape, &wanted->shape)) return false;
  return !wanted->size || memcmp(given->data, wanted->data, wanted->size) == 0;
}

bool hd_segment_accepts(const hd_segment *segment, hd_digest position, const hd_host_tensor *inputs) {
  if (!hd_digest_equal(segment->position, position)) return false;
  for (int at = 0; at < segment->needs.count; at++)
    if (!is_met(&segment->needs.items[at], &inputs[at].tensor)) return false;
  return true;
}

static int count_kernel_launches(const hd_segment *segment) {
  return segment->program ? hd_program_get_info(segment->program)->launch_count : 0;
}

int hd_segment_launch_count(const hd_segment *segment) {
  return count_kernel_launches(segment) + segment->steps.count;
}

static hd_tensor *tensors_in(hd_context *cx, const hd_host_tensor *slots, hd_slot_numbers numbers) {
  hd_tensor *tensors = HD_ARRAY(cx, hd_tensor, numbers.count);
  for (int at = 0; at < numbers.count; at++) tensors[at] = slots[numbers.items[at]].tensor;
  return tensors;
}

static void run_program(hd_context *cx, const hd_segment *segment, hd_host_tensor *slots, double *out_ms) {
  int input_count = segment->program_inputs.count, output_count = segment->program_outputs.count;
  const hd_tensor *inputs = tensors_in(cx, slots, segment->program_inputs);
  hd_buffer *outputs = HD_ARRAY(cx, hd_buffer, output_count);
  for (int at = 0; at < output_count; at++) {
    const hd_tensor_info *info = hd_program_output(segment->program, at);
    hd_host_tensor *slot = &slots[segment->program_outputs.items[at]];
    if (!info->is_dynamic)
      outputs[at] = (hd_buffer){hd_host_tensor_create(cx, info->type, &info->shape, NULL, slot), info->size};
  }
  double *ms = HD_ARRAY(cx, double, out_ms ? count_kernel_launches(segment) : 0);
  hd_check(cx, out_ms
                   ? hd_program_profile(segment->program, inputs, input_count, outputs, output_count, 1, ms)
                   : hd_program_run(segment->program, inputs, input_count, outputs, output_count));
  for (int at = 0; out_ms && at < count_kernel_launches(segment); at++) out_ms[at] += ms[at];
  for (int at = 0; hd_program_result(segment->program, at); at++) {
    const hd_tensor *result = hd_program_result(segment->program, at);
    hd_host_tensor *slot = &slots[segment->program_outputs.items[at]];
    void *copy = hd_host_tensor_create(cx, result->type, &result->shape, NULL, slot);
    if (result->size) memcpy(copy, result->data, result->size);
  }
}

typedef struct {
  hd_host_call base;
  const hd_segment_step *step;
  hd_host_tensor *slots;
} running_call;

static void *make_result(hd_host_call *base, int index, hd_dtype type, const hd_shape *shape, bool extends) {
  running_call *call = (running_call *)base;
  const hd_host_tensor *prefix = extends ? &call->slots[call->step->inputs.items[0]] : NULL;
  return hd_host_tensor_create(base->cx, type, shape, prefix, &call->slots[call->step->results.items[index]]);
}

void hd_segment_run(hd_context *cx, const hd_segment *segment, hd_host_tensor *slots, double *out_ms) {
  HD_EACH (constant, segment->constants) slots[constant->slot] = hd_host_tensor_retain(&constant->value);
  if (segment->program) run_program(cx, segment, slots, out_ms);
  int launch = count_kernel_launches(segment);
  HD_EACH (step, segment->steps) {
    double start = out_ms ? hd_now_ms() : 0;
    running_call call = {
        {cx, step->op.settings, tensors_in(cx, slots, step->inputs), step->inputs.count, make_result},
        step,
        slots};
    hd_subject_push(cx, step->subject);
    step->op.run(&call.base);
    hd_subject_pop(cx);
    if (out_ms) out_ms[launch++] += hd_now_ms() - start;
  }
}
