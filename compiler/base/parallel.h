// Spreading the compiler's own work over threads.
#ifndef HEDDLE_BASE_PARALLEL_H
#define HEDDLE_BASE_PARALLEL_H

#include "runtime/status.h"

// The processors that this process may use.
int hd_parallel_width(void);

// Calls `work(state, item)` for each item in [0, count), in rising order of start, and returns the failure of
// the lowest item that failed. After a failure, or once the work is cancelled, no more items start. `work`
// must not raise into the caller's context: if it needs one, it makes its own.
hd_status hd_parallel_for(int64_t count, hd_status (*work)(void *state, int64_t item), void *state);

#endif
