// A caller's inputs: checking them, and giving them to an importer.
#include "compiler/driver/model.h"

#include <string.h>

hd_status hd_check_input(const char *name, const hd_tensor *input) {
  if ((unsigned)input->type >= HD_DTYPE_COUNT)
    return hd_status_make(HD_INVALID, "input '%s' has the unknown type %d", name, input->type);
  if (input->shape.rank < 0 || input->shape.rank > HD_MAX_RANK)
    return hd_status_make(HD_INVALID, "input '%s' has %d axes; the limit is %d", name, input->shape.rank,
                          HD_MAX_RANK);
  for (int axis = 0; axis < input->shape.rank; axis++)
    if (input->shape.dims[axis] < 0)
      return hd_status_make(HD_INVALID, "input '%s' has a negative extent on axis %d", name, axis);
  uint64_t size = hd_plan_tensor_bytes(&(hd_plan_tensor){name, input->type, input->shape, {0}});
  if (size >> 48) return hd_status_make(HD_INVALID, "input '%s' is larger than any memory", name);
  if (!input->data || !size) return NULL;
  if (input->size < size)
    return hd_status_make(HD_INVALID, "input '%s' needs %zu bytes, but its buffer has %zu", name,
                          (size_t)size, input->size);
  if ((uintptr_t)input->data % hd_dtype_size(input->type) == 0) return NULL;
  return hd_status_make(HD_INVALID, "the buffer of input '%s' is not aligned to %zu bytes", name,
                        hd_dtype_size(input->type));
}

hd_status hd_model_check_inputs(const hd_model *model, const hd_tensor *inputs, int count) {
  if (!model || (count && !inputs)) return hd_status_make(HD_INVALID, "the model or its inputs are NULL");
  HD_TRY(hd_use_check(&model->use));
  HD_TRY(hd_device_check(model->device));
  int expected = model->file->inputs.count;
  if (count != expected)
    return hd_status_make(HD_INVALID, "%s has %d input%s, but was given %d", model->file->path, expected,
                          expected == 1 ? "" : "s", count);
  for (int at = 0; at < count; at++) HD_TRY(hd_check_input(model->file->inputs.items[at].name, &inputs[at]));
  return NULL;
}

hd_given_input *hd_give_inputs(hd_context *cx, const hd_tensor *inputs, int count) {
  static const int64_t nothing; // the values of an empty tensor are known, with or without a buffer
  hd_given_input *given = HD_ARRAY(cx, hd_given_input, count);
  for (int at = 0; at < count; at++) {
    const hd_tensor *input = &inputs[at];
    given[at] = (hd_given_input){.type = input->type,
                                 .shape.rank = input->shape.rank,
                                 .data = hd_shape_elements(&input->shape) ? input->data : &nothing};
    memcpy(given[at].shape.dims, input->shape.dims, (size_t)input->shape.rank * sizeof(int64_t));
  }
  return given;
}
