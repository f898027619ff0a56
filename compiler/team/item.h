// One run's inputs and outputs, in memory of their own.
#ifndef HEDDLE_TEAM_ITEM_H
#define HEDDLE_TEAM_ITEM_H

#include "compiler/team/team.h"

typedef struct hd_item {
  struct hd_item *next;
  enum { HD_ITEM_WAITS, HD_ITEM_RUNS, HD_ITEM_IS_DONE } state;
  hd_member *owner; // NULL for any
  hd_status status;
  bool was_first_run; // of its program, which is slower than the rest
  hd_tensor *inputs, *outputs;
  hd_buffer *buffers;
  size_t input_bytes, output_bytes;
  hd_buffer rooms[2]; // for the inputs and the outputs. They outlast a use of the item.
} hd_item;

// Copies the inputs into `*item`, which it creates if that is NULL.
hd_status hd_item_fill(hd_item **item, const hd_model *model, const hd_tensor *inputs);
// Sets the outputs. The time is the run's, without compiling.
hd_status hd_item_run(hd_item *item, hd_team *team, hd_member *member, int lane, double *out_ms);
// And those that follow it.
void hd_items_destroy(hd_item *first);

#endif
