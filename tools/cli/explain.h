// What the forms of `heddle explain` share.
#ifndef HEDDLE_CLI_EXPLAIN_H
#define HEDDLE_CLI_EXPLAIN_H

#include "cli/session.h"
#include "heddle/inspect.h"

#include <stdio.h>

typedef struct explanation {
  const session *session;
  const hd_explain_report *report;
  double total_ms; // of the launches
} explanation;

typedef struct rates {
  double share; // of the launches' time
  double gflops, gbps;
  double of_peak, of_memory; // shares of the device's limits; 0 where those are not known
} rates;

rates rates_of(const explanation *e, const hd_launch_report *launch);

// One HTML file that needs no other, and no script.
void write_page(FILE *file, const explanation *e);
// Chrome's JSON format of trace events.
void write_trace(FILE *file, const explanation *e);

#endif
