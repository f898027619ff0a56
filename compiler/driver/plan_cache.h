// Plans and kernels in the cache.
#ifndef HEDDLE_DRIVER_PLAN_CACHE_H
#define HEDDLE_DRIVER_PLAN_CACHE_H

#include "compiler/driver/cache.h"
#include "compiler/driver/compile.h"
#include "compiler/import/import.h"

// In both, `recipe` is a digest of all that decides a plan but its inputs.

// On a hit, marks the inputs that the plan is pinned to.
bool hd_plan_cache_find(hd_cache *cache, hd_digest recipe, hd_given_input *inputs, int count,
                        hd_plan_image *out_image);
void hd_plan_cache_add(hd_context *cx, hd_cache *cache, hd_digest recipe, const hd_given_input *inputs,
                       int count, const hd_plan_image *image);

typedef struct {
  hd_cache *cache;
  hd_digest compiler; // see hd_compiler_identity
} hd_kernel_cache;

hd_kernel_store hd_kernel_store_in(hd_kernel_cache *kernels);

#endif
