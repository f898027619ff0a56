// The passes between a graph and a plan. passes.c has their table, and the one loop that runs them.
#ifndef HEDDLE_DRIVER_PASSES_H
#define HEDDLE_DRIVER_PASSES_H

#include "compiler/codegen/codegen.h"
#include "compiler/driver/compile.h"
#include "compiler/graph/arena.h"
#include "compiler/graph/network.h"

// The table is run a phase at a time, since the tuner repeats some phases and the cache skips the last.
typedef enum {
  HD_GRAPH_PHASE,   // changes the graph's nodes
  HD_NETWORK_PHASE, // decides what each kernel holds, and leaves the graph fit for another try
  HD_KERNEL_PHASE,  // runs for each kernel, and gives its launches
  HD_PLAN_PHASE,    // sees all of the launches
  HD_MEMORY_PHASE,  // likewise, once the plan's inputs and outputs are final
  HD_CODE_PHASE,    // runs for a copy of each launch whose code is not in the cache
} hd_phase;

// What the passes work on. The caller of a phase sets what that phase takes.
typedef struct {
  const hd_target *target;
  const hd_compile_settings *settings; // the graph phase takes these two,
  hd_graph *graph;
  const hd_schedules *schedules; // and gives this. The network phase takes it with the graph,
  hd_network *network;           // and gives this. The kernel phase takes it with
  hd_nodes nodes;                // one kernel's nodes.
  hd_kernel *kernel;             // NULL where a library does the work
  hd_launches launches;          // from the kernel phase, and for all later ones
  hd_memory_plan memory;         // from the memory phase
} hd_pass_state;

// With HEDDLE_CHECK_PASSES=1, a pass that breaks an invariant of the graph or of a routine raises
// HD_INTERNAL.
void hd_run_passes(hd_context *cx, hd_phase phase, hd_pass_state *state);

// Runs the code phase on a copy of `routine`, and hands that to the target's back end.
hd_unit *hd_translate(hd_context *cx, const hd_target *target, const hd_routine *routine, const char *entry);

// ---- Watching ----

typedef struct {
  const char *name;
  hd_phase phase;
  bool has_run;
  double ms;
  // If not NULL, this is called after each run of the pass.
  void (*watch)(hd_context *cx, const hd_pass_state *state, void *watcher);
  void *watcher;
} hd_pass_record;

typedef HD_VECTOR(hd_pass_record) hd_pass_records;

// One for each row of the table, in order. They last as long as the context.
hd_pass_records hd_pass_records_of(hd_context *cx);

#endif
