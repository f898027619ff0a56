// From a kernel whose stages are placed to the routines that a back end translates.
#ifndef HEDDLE_LOWER_LOWER_H
#define HEDDLE_LOWER_LOWER_H

#include "compiler/schedule/stage.h"

typedef struct hd_lowering_hooks hd_lowering_hooks;
extern const hd_lowering_hooks hd_cpu_hooks;

// The blocks of a loop's body; see graph/flow.h.
typedef struct {
  int first, last;
} hd_block_span;

typedef HD_VECTOR(hd_block_span) hd_block_spans;

typedef struct {
  hd_routine routine;
  HD_VECTOR(hd_memory *) memories; // one for each of the routine's arguments
  uint64_t operations, typical_operations;
  bool uses_tensor_cores;
  uint64_t bytes;                      // of the tensors that it reads and writes, each element once
  int64_t live_operations, live_bytes; // those two as sizes, which may be live; see ir/sizes.h
  const char *layer;                   // of its anchor; lowering gives NULL
  const char *rules;                   // those that shaped it, callers first, as hd_rule_line writes them
  bool has_users_rule;                 // one of those, or a tuned record, is the user's
  const char *label;                   // lowering gives the stage's name, or NULL for the kernel's result
  struct hd_nester *nester; // what its nest was built from; NULL for a library's call or a joined launch
  int block;                // of its nodes
  hd_block_spans loops;     // those that it lies in, outermost first
} hd_launch;

typedef HD_VECTOR(hd_launch *) hd_launches;

// One launch for each root stage that is computed when the plan runs, in order. Its nest is as the schedule
// wrote it, and still has to go through the passes of compiler/driver/passes.c.
hd_launches hd_lower_kernel(hd_context *cx, hd_kernel *kernel, const hd_lowering_hooks *hooks);

// The error for a launch that needs more shared memory than its device has.
_Noreturn void hd_refuse_shared_memory(hd_context *cx, const hd_launch *launch);

// "LINE\tNAME\tFILE\n", where only the file's name may hold a tab.
const char *hd_rule_line(hd_context *cx, const char *name, hd_location where);

#endif
