// From a graph's branches and loops to a plan's steps.
#ifndef HEDDLE_DRIVER_STEPS_H
#define HEDDLE_DRIVER_STEPS_H

#include "compiler/driver/plan_sizes.h"
#include "compiler/graph/network.h"
#include "compiler/lower/lower.h"

// One for each word of HD_REGION_FAULTS, as in hd_plan.
typedef HD_VECTOR(const char *) hd_word_messages;

typedef HD_VECTOR(hd_plan_step) hd_plan_steps;

// Moves a memory out of the arena, to the next of those words.
void hd_place_word(hd_context *cx, hd_memory *memory, const char *message, hd_word_messages *words);

// Adds the words and formulas that they read.
hd_plan_steps hd_plan_steps_of(hd_context *cx, hd_network *network, hd_launches launches,
                               hd_word_messages *words, hd_formula_table *formulas);

#endif
