// Loading a plan on a device. Each of its constants comes from the first of these that has it: the device,
// the cache, or the definition that the compiler left, which is then packed and added to the cache.
#ifndef HEDDLE_DRIVER_LOAD_PLAN_H
#define HEDDLE_DRIVER_LOAD_PLAN_H

#include "compiler/driver/cache.h"
#include "compiler/driver/compile.h"

// The program takes over the image, even on failure. A plan from the cache has an image and nothing else, and
// fails to load if a constant is missing. `cache` is NULL unless the constants have keys.
hd_status hd_load_plan(hd_context *cx, hd_device *device, hd_cache *cache, hd_compiled *compiled,
                       hd_program **out_program);

#endif
