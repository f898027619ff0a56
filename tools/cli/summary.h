// Describes a run's outputs to a person.
#ifndef HEDDLE_CLI_SUMMARY_H
#define HEDDLE_CLI_SUMMARY_H

#include "cli/session.h"
#include "io/labels.h"

// How many classes an output scores, or 0 if it does not look like scores: floats, as [C] or [N, C], with any
// further axes of extent 1.
int64_t count_classes(const io_array *output);

// The labels go to each output with as many classes.
void summary_print(const session *s, const io_labels *labels);

// For one of many inputs: its name, then for each output the top classes, a few values or the shape, with
// tabs between.
void summary_print_line(const session *s, const char *name, const io_labels *labels);

// Whether the labels fit the outputs. It also gives any hint that the outputs call for.
bool summary_check(const session *s, const io_labels *labels);
bool summary_is_wanted(const options *opts);

#endif
