// The parts of the page that `heddle explain --html` writes.
#ifndef HEDDLE_CLI_PAGE_H
#define HEDDLE_CLI_PAGE_H

#include "cli/explain.h"

// As print_lines, with whatever could be markup escaped. All text from a model or a file goes through it.
void write_text(FILE *file, const char *text);
// An <svg> element and its caption.
void write_roofline(FILE *file, const explanation *e);

#endif
