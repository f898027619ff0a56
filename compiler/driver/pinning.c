#include "compiler/driver/pinning.h"

#include "compiler/driver/model.h"
#include "compiler/driver/successor.h"
#include "runtime/program.h"

void hd_note_pins(hd_model *model, const hd_program *program, const hd_tensor *inputs) {
  hd_pinning *pinning = &model->pinning;
  if (!model->takes_dynamic_outputs || pinning->count == HD_MOST_PINNED_VALUES) return;
  hd_digest values = {0};
  for (int at = 0; at < hd_program_input_count(program); at++) {
    const hd_tensor_info *info = hd_program_input(program, at);
    if (info->is_pinned && info->size) hd_digest_add(&values, inputs[at].data, info->size);
  }
  for (int at = 0; at < pinning->count; at++)
    if (hd_digest_equal(pinning->seen[at], values)) return;
  pinning->seen[pinning->count++] = values;
}

// The later segments of a program must be imported as its first was.
void hd_try_counts_if_due(hd_model *model) {
  hd_pinning *pinning = &model->pinning;
  if (pinning->stage != HD_PINS || pinning->count < HD_MOST_PINNED_VALUES || model->exact_shapes ||
      model->dynamic_programs)
    return;
  pinning->stage = HD_TRIES_COUNTS;
  pinning->pinned_recipe = model->recipe;
  hd_digest_add_text(&model->recipe, "counts its inputs");
  pinning->counted_recipe = model->recipe;
}

bool hd_settle_pinning(hd_model *model, const hd_program *program) {
  hd_pinning *pinning = &model->pinning;
  if (pinning->stage != HD_TRIES_COUNTS) return true;
  const hd_plan *plan = program ? hd_program_plan(program) : NULL;
  // A run with state cannot start again with more room.
  bool serves = plan && !(model->states.count && hd_has_guessed_room(plan));
  pinning->stage = serves ? HD_COUNTS : HD_PINS_FOR_GOOD;
  if (serves) return true;
  if (hd_digest_equal(model->recipe, pinning->counted_recipe))
    model->recipe = pinning->pinned_recipe;
  else // the device has asked for smaller groups meanwhile
    hd_digest_add_text(&model->recipe, "pins its inputs");
  return false;
}
