// Whether a run's tensors and buffers suit a program.
#include "runtime/program_fields.h"

#include "runtime/system.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static bool has_form(const hd_tensor *given, const hd_tensor_info *info) {
  return given->type == info->type && given->shape.rank == info->shape.rank &&
         memcmp(given->shape.dims, info->shape.dims, (size_t)info->shape.rank * sizeof(int64_t)) == 0;
}

static bool has_pinned_values(const hd_program *program, uint32_t input, const hd_tensor *given) {
  size_t size = program->owner->outline->inputs[input].size;
  return !program->pinned[input] ||
         (given->data && given->size >= size && memcmp(given->data, program->pinned[input], size) == 0);
}

bool hd_program_has_values(const hd_program *program, const hd_tensor *inputs) {
  for (uint32_t at = 0; at < program->outline->input_count; at++)
    if (!has_pinned_values(program, at, &inputs[at])) return false;
  return true;
}

// A model asks this of all its programs, so a view is judged by its sizes first.
bool hd_program_accepts(const hd_program *program, const hd_tensor *inputs) {
  for (uint32_t at = 0; hd_program_is_view(program) && at < program->plan->size_count; at++) {
    const hd_plan_size *size = &program->plan->sizes[at];
    if (size->input < program->plan->input_count &&
        inputs[size->input].shape.dims[size->axis] != program->sizes[at])
      return false;
  }
  const hd_program_outline *outline = hd_program_ports(program);
  for (uint32_t at = 0; at < outline->input_count; at++)
    if (!has_form(&inputs[at], &outline->inputs[at])) return false;
  return hd_program_has_values(program, inputs);
}

typedef struct {
  char text[16 + 24 * HD_MAX_RANK];
} form_text;

// "f32[1, 3, 224, 224]"
static form_text format_form(hd_dtype type, const hd_shape *shape) {
  form_text form;
  int used = snprintf(form.text, sizeof form.text, "%s[", hd_dtype_name(type));
  for (int axis = 0; axis < shape->rank && axis < HD_MAX_RANK; axis++)
    used += snprintf(form.text + used, sizeof form.text - (size_t)used, "%s%" PRId64, axis ? ", " : "",
                     shape->dims[axis]);
  snprintf(form.text + used, sizeof form.text - (size_t)used, "]");
  return form;
}

static hd_status check_memory(const char *role, const hd_tensor_info *info, const void *data, size_t size) {
  if (!info->size) return NULL;
  if (!data) return hd_status_make(HD_INVALID, "%s '%s' has no buffer", role, info->name);
  if (size < info->size)
    return hd_status_make(HD_INVALID, "%s '%s' is %s and needs %zu bytes, but its buffer has %zu", role,
                          info->name, format_form(info->type, &info->shape).text, info->size, size);
  if ((uintptr_t)data % hd_dtype_size(info->type))
    return hd_status_make(HD_INVALID, "the buffer of %s '%s' is not aligned to %zu bytes", role, info->name,
                          hd_dtype_size(info->type));
  return NULL;
}

static hd_status other_form(const hd_tensor *given, const hd_tensor_info *info) {
  return hd_status_make(HD_INVALID, "input '%s' is %s, but the program was compiled for %s", info->name,
                        format_form(given->type, &given->shape).text,
                        format_form(info->type, &info->shape).text);
}

static hd_status other_values(const hd_tensor_info *info) {
  return hd_status_make(HD_INVALID,
                        "the values of input '%s' decide a shape, and the program was compiled for others: "
                        "compile the model for these",
                        info->name);
}

static hd_status check_input(const hd_program *program, const hd_tensor_info *info, uint32_t index,
                             const hd_ports *ports) {
  const hd_tensor *given = &ports->inputs[index];
  if (!has_form(given, info)) return other_form(given, info);
  if (!hd_port_place(ports, index)) HD_TRY(check_memory("input", info, given->data, given->size));
  return has_pinned_values(program, index, given) ? NULL : other_values(info);
}

static bool overlap(const void *a, size_t a_size, const void *b, size_t b_size) {
  return a_size && b_size && (uintptr_t)a < (uintptr_t)b + b_size && (uintptr_t)b < (uintptr_t)a + a_size;
}

// CPU kernels work in the caller's buffers. Other devices refuse too, so that a caller can change device.
static hd_status check_output(const hd_program_outline *outline, uint32_t index, const hd_ports *ports) {
  const hd_tensor_info *info = &outline->outputs[index];
  if (hd_port_place(ports, outline->input_count + index)) return NULL;
  const void *data = ports->outputs[index].data;
  HD_TRY(check_memory("output", info, data, ports->outputs[index].size));
  for (uint32_t at = 0; at < outline->input_count; at++)
    if (overlap(data, info->size, ports->inputs[at].data, outline->inputs[at].size))
      return hd_status_make(HD_INVALID, "output '%s' overlaps input '%s'", info->name,
                            outline->inputs[at].name);
  for (uint32_t at = 0; at < index; at++)
    if (overlap(data, info->size, ports->outputs[at].data, outline->outputs[at].size))
      return hd_status_make(HD_INVALID, "output '%s' overlaps output '%s'", info->name,
                            outline->outputs[at].name);
  return NULL;
}

hd_status hd_program_check_counts(const hd_program *program, const hd_tensor *inputs, int input_count,
                                  const hd_buffer *outputs, int output_count) {
  if (!program || (input_count && !inputs) || (output_count && !outputs))
    return hd_status_make(HD_INVALID, "the program, its inputs or its outputs are NULL");
  const hd_program_outline *outline = program->outline;
  if (input_count == (int)outline->input_count && output_count == (int)outline->output_count) return NULL;
  return hd_status_make(HD_INVALID, "the program has %u inputs and %u outputs, but was given %d and %d",
                        outline->input_count, outline->output_count, input_count, output_count);
}

hd_status hd_program_check_ports(const hd_program *program, const hd_ports *ports) {
  const hd_program_outline *outline = hd_program_ports(program);
  for (uint32_t at = 0; at < outline->input_count; at++)
    HD_TRY(check_input(program, &outline->inputs[at], at, ports));
  for (uint32_t at = 0; at < outline->output_count; at++) HD_TRY(check_output(outline, at, ports));
  return NULL;
}

bool hd_program_set_inputs(hd_program *owner, const hd_tensor *inputs, hd_status *out_why) {
  if (!hd_live_set(&owner->live, inputs, out_why)) return false;
  for (uint32_t at = 0; at < owner->own.input_count; at++) {
    const hd_tensor_info *info = &owner->own.inputs[at];
    bool has_type = inputs[at].type == info->type;
    if (has_type && has_pinned_values(owner, at, &inputs[at])) continue;
    if (out_why) *out_why = has_type ? other_values(info) : other_form(&inputs[at], info);
    return false;
  }
  return true;
}

bool hd_program_can_view(hd_program *program, const hd_tensor *inputs) {
  return hd_program_set_inputs(program->owner, inputs, NULL);
}
