// When a model stops pinning its inputs. A length or an offset that is new in each run would compile a plan
// for each, so once a few values have come, the sizes that they decide become counts.
#ifndef HEDDLE_DRIVER_PINNING_H
#define HEDDLE_DRIVER_PINNING_H

#include "compiler/driver/digest.h"
#include "heddle/heddle.h"

enum { HD_MOST_PINNED_VALUES = 4 };

typedef enum { HD_PINS, HD_TRIES_COUNTS, HD_COUNTS, HD_PINS_FOR_GOOD } hd_pinning_stage;

typedef struct {
  hd_pinning_stage stage;
  int count;
  hd_digest seen[HD_MOST_PINNED_VALUES];   // the pinned values of its programs
  hd_digest pinned_recipe, counted_recipe; // the model's, before and after the change
} hd_pinning;

static inline bool hd_counts_inputs(const hd_pinning *pinning) {
  return pinning->stage == HD_TRIES_COUNTS || pinning->stage == HD_COUNTS;
}

// Notes the pinned values of a new program for these inputs.
void hd_note_pins(hd_model *model, const hd_program *program, const hd_tensor *inputs);
// Comes before a compile.
void hd_try_counts_if_due(hd_model *model);
// Comes after it, with its program or NULL. Gives false if counts have not given one plan, and the model pins
// again.
bool hd_settle_pinning(hd_model *model, const hd_program *program);

#endif
