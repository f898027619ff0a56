#include "compiler/export/contents.h"

#include "compiler/driver/digest.h"
#include "runtime/system.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

hd_export_weight *hd_contents_add_weight(hd_export_contents *contents, const void *data, uint64_t size) {
  hd_context *cx = contents->cx;
  hd_digest digest = hd_digest_of(data, size);
  const char *key = hd_format(cx, "%" PRIx64 " %" PRIx64 " %" PRIx64, digest.high, digest.low, size);
  contents->by_digest.by_text = true;
  hd_export_weight *weight = hd_map_get(&contents->by_digest, key);
  if (weight && memcmp(weight->data, data, size) == 0) {
    contents->shared_bytes += weight->size;
    return weight;
  }
  uint64_t padded = hd_round_up(size ? size : 1, HD_PLAN_ALIGNMENT);
  weight = HD_NEW(cx, hd_export_weight);
  *weight = (hd_export_weight){memcpy(hd_alloc(cx, padded, 1), data, size), padded, contents->weight_bytes,
                               contents->weights.count};
  contents->weight_bytes += padded;
  hd_map_put(cx, &contents->by_digest, key, weight);
  HD_PUSH(cx, contents->weights, weight);
  return weight;
}

static int ascending(const void *a, const void *b) {
  uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
  return (x > y) - (x < y);
}

// Each tensor is an argument of some launch, so the arguments show where one ends and the next begins.
static void add_weights(hd_export_contents *contents, hd_export_variant *variant, const char *weights) {
  hd_context *cx = contents->cx;
  const hd_plan *plan = variant->plan;
  HD_VECTOR(uint64_t) ends = {0};
  HD_PUSH(cx, ends, plan->weight_bytes);
  for (const hd_plan_launch *launch = plan->launches; launch < plan->launches + plan->launch_count; launch++)
    for (uint32_t at = 0; at < launch->argument_count; at++)
      if (launch->arguments[at].region == HD_REGION_WEIGHTS) HD_PUSH(cx, ends, launch->arguments[at].offset);
  qsort(ends.items, (size_t)ends.count, sizeof *ends.items, ascending);
  uint64_t start = 0;
  HD_EACH (end, ends) {
    HD_ASSERT(cx, *end % HD_PLAN_ALIGNMENT == 0);
    if (*end > start)
      HD_PUSH(cx, variant->weights, hd_contents_add_weight(contents, weights + start, *end - start));
    start = *end;
  }
}

static void release(void *resource) {
  hd_export_variant *variant = resource;
  free(variant->plan);
  hd_plan_image_destroy(&variant->image);
}

hd_export_variant *hd_contents_add(hd_export_contents *contents, const char *target,
                                   const hd_plan_image *image) {
  hd_context *cx = contents->cx;
  hd_export_variant *variant = HD_NEW(cx, hd_export_variant);
  variant->target = target;
  hd_defer(cx, release, variant);
  hd_plan *whole;
  const void *weights, *none;
  hd_check(cx, hd_plan_image_read(image, &whole, &weights));
  hd_status status = hd_plan_image_create_bare(whole, &variant->image);
  free(whole);
  hd_check(cx, status);
  hd_check(cx, hd_plan_image_read(&variant->image, &variant->plan, &none));
  add_weights(contents, variant, weights);
  HD_PUSH(cx, contents->variants, variant);
  return variant;
}
