// Entering the compiler. It runs on a thread of its own, since it recurses, and the caller's stack may be
// small. That leaves the caller's thread free to ask whether the work should stop.
#ifndef HEDDLE_DRIVER_ENTRY_H
#define HEDDLE_DRIVER_ENTRY_H

#include "compiler/base/context.h"
#include "runtime/process.h"

// As hd_protect, on that thread.
hd_status hd_protect_stoppably(hd_stopper stopper, hd_context *cx, void (*body)(hd_context *, void *),
                               void *argument);
hd_status hd_protect_deeply(hd_context *cx, void (*body)(hd_context *, void *), void *argument);

#endif
