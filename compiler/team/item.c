#include "compiler/team/item.h"

#include <stdlib.h>
#include <string.h>

#include "compiler/driver/ranged_plans.h"
#include "runtime/system.h"

enum { ALIGNMENT = 64 };

// Gives each of the tensors its place in the room.
static hd_status lay_out(hd_tensor *tensors, int count, hd_buffer *room, size_t *out_bytes) {
  size_t bytes = 0;
  for (int at = 0; at < count; at++) {
    tensors[at].size = hd_dense_bytes(tensors[at].type, &tensors[at].shape);
    bytes += hd_round_up(tensors[at].size, ALIGNMENT);
  }
  *out_bytes = bytes;
  if (bytes > room->size || !room->data) {
    free(room->data);
    *room = (hd_buffer){aligned_alloc(ALIGNMENT, bytes + ALIGNMENT), bytes};
    if (!room->data) return hd_out_of_memory();
  }
  char *next = room->data;
  for (int at = 0; at < count; next += hd_round_up(tensors[at++].size, ALIGNMENT)) tensors[at].data = next;
  return NULL;
}

static hd_item *create(size_t inputs, size_t outputs) {
  hd_item *item =
      calloc(1, sizeof *item + (inputs + outputs) * sizeof(hd_tensor) + outputs * sizeof(hd_buffer));
  if (!item) return NULL;
  item->inputs = (hd_tensor *)(item + 1);
  item->outputs = item->inputs + inputs;
  item->buffers = (hd_buffer *)(item->outputs + outputs);
  return item;
}

hd_status hd_item_fill(hd_item **item, const hd_model *model, const hd_tensor *inputs) {
  int count = hd_model_input_count(model);
  if (!*item && !(*item = create((size_t)count, (size_t)hd_model_output_count(model))))
    return hd_out_of_memory();
  hd_item *self = *item;
  self->state = HD_ITEM_WAITS;
  for (int at = 0; at < count; at++) {
    if (!inputs[at].data && hd_shape_elements(&inputs[at].shape))
      return hd_status_make(HD_INVALID, "input '%s' has no buffer", hd_model_input(model, at)->name);
    self->inputs[at] = inputs[at];
  }
  HD_TRY(lay_out(self->inputs, count, &self->rooms[0], &self->input_bytes));
  for (int at = 0; at < count; at++)
    if (inputs[at].data) memcpy((void *)self->inputs[at].data, inputs[at].data, self->inputs[at].size);
  return NULL;
}

// A program's outputs are all dynamic, or none is.
static hd_status keep_results(hd_item *item, const hd_program *program, int count) {
  if (!count || !hd_program_result(program, 0)) return NULL;
  for (int at = 0; at < count; at++) item->outputs[at] = *hd_program_result(program, at);
  HD_TRY(lay_out(item->outputs, count, &item->rooms[1], &item->output_bytes));
  for (int at = 0; at < count; at++)
    if (item->outputs[at].size)
      memcpy((void *)item->outputs[at].data, hd_program_result(program, at)->data, item->outputs[at].size);
  return NULL;
}

hd_status hd_item_run(hd_item *item, hd_team *team, hd_member *member, int lane, double *out_ms) {
  const hd_model *model = member->lanes[lane];
  item->was_first_run = !model || !(hd_model_find_program(model, item->inputs, hd_model_input_count(model)) ||
                                    hd_find_ranged_plan(model, item->inputs));
  hd_program *program;
  HD_TRY(hd_lane_compile(team, member, lane, item->inputs, &program));
  int count = hd_program_output_count(program);
  for (int at = 0; at < count; at++) {
    const hd_tensor_info *info = hd_program_output(program, at);
    item->outputs[at] = (hd_tensor){.type = info->type, .shape = info->shape};
  }
  HD_TRY(lay_out(item->outputs, count, &item->rooms[1], &item->output_bytes));
  for (int at = 0; at < count; at++)
    item->buffers[at] = (hd_buffer){(void *)item->outputs[at].data, item->outputs[at].size};
  double start_ms = hd_now_ms();
  HD_TRY(hd_program_run(program, item->inputs, hd_program_input_count(program), item->buffers, count));
  *out_ms = hd_now_ms() - start_ms;
  return keep_results(item, program, count);
}

void hd_items_destroy(hd_item *first) {
  for (hd_item *next; first; first = next) {
    next = first->next;
    hd_status_free(first->status);
    free(first->rooms[0].data);
    free(first->rooms[1].data);
    free(first);
  }
}
