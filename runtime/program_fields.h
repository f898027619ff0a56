// The inside of a program, for the files that implement program.h.
#ifndef HEDDLE_RUNTIME_PROGRAM_FIELDS_H
#define HEDDLE_RUNTIME_PROGRAM_FIELDS_H

#include "runtime/program.h"
#include "runtime/results.h"

struct hd_program {
  // `own`, or the composite's. A view's tables are NULL until somebody asks for them.
  hd_program_outline *outline;
  hd_program_outline own;
  hd_composite *composite; // in place of the plan and its executable
  hd_program *owner;       // of the plan: the program itself, unless it is a view
  hd_results results;      // the outputs that it holds
  hd_replanner replanner;
  hd_program *successor;
  bool has_passed_on; // the latest run went to its successor, which so describes it
  bool is_outgrown;   // its successor has more room, and takes every run that it can
  uint64_t last_use;
  bool is_captured; // by a graph of the caller's, which may run it at any time
  // A view borrows these from its owner,
  hd_plan *plan;
  hd_device *device;
  const hd_driver *driver;
  void **pinned; // for each input, its values or NULL
  // and has none of these.
  int holders;         // its maker and its views
  hd_plan_image image; // zero where it is borrowed
  hd_live live;
  hd_buffer_place **places;
  hd_executable *executable; // NULL while it is unloaded
  hd_program *next_loaded;   // on its device
  hd_status unreported;      // the fault of a queued run, found when it was unloaded
  hd_program_outline viewed; // tables that its views take turns in
  uint64_t viewed_version;   // of the live sizes that they are for
  int32_t sizes[];           // a view's: the words of its plan's sizes
};

// ---- program.c ----

// These surround every call of a composite or a driver. Leaving passes the call's status on.
hd_status hd_program_enter(const hd_program *program);
hd_status hd_program_leave(const hd_program *program, hd_status status);
void hd_program_mark_use(hd_program *program);
// Loads its executable, unless that is loaded.
hd_status hd_program_make_ready(hd_program *program);
// The first that the kernels have found since the last call. A broken assumption may have led to the others.
hd_status hd_program_take_fault(hd_program *program);
// Likewise, once its queued runs have ended.
hd_status hd_program_wait_for_runs(hd_program *program);
void hd_outline_free_tables(const hd_program_outline *outline);

// ---- program_views.c ----

// An outline that has the program's inputs and outputs. It allocates nothing, and lasts until another view of
// the same plan is used.
const hd_program_outline *hd_program_ports(const hd_program *program);
// After a run that has counted sizes, makes its launches tell of those.
void hd_program_recount_launches(hd_program *program);

// ---- program_checks.c ----

// As hd_live_set, for the plan's owner, with types and pinned values too.
bool hd_program_set_inputs(hd_program *owner, const hd_tensor *inputs, hd_status *out_why);
hd_status hd_program_check_counts(const hd_program *program, const hd_tensor *inputs, int input_count,
                                  const hd_buffer *outputs, int output_count);
hd_status hd_program_check_ports(const hd_program *program, const hd_ports *ports);

#endif
