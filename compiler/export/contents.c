#include "compiler/export/contents.h"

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
                               contents->weights.count, digest};
  contents->weight_bytes += padded;
  hd_map_put(cx, &contents->by_digest, key, weight);
  HD_PUSH(cx, contents->weights, weight);
  return weight;
}

static void release(void *resource) {
  hd_export_variant *variant = resource;
  free(variant->plan);
  hd_plan_image_destroy(&variant->image);
}

typedef struct {
  hd_export_contents *contents;
  const char *target;
  hd_plan plan;
  void **packed; // each of its buffers
  hd_export_variant *variant;
} addition;

// A weight's key is a digest of its bytes, so that variants share it on a device as they do in the file.
static void add_variant(hd_context *cx, void *state) {
  addition *a = state;
  hd_export_variant *variant = a->variant = HD_NEW(cx, hd_export_variant);
  variant->target = a->target;
  hd_defer(cx, release, variant);
  hd_plan_buffer *buffers = HD_COPY(cx, hd_plan_buffer, a->plan.buffers, a->plan.buffer_count);
  for (uint32_t at = 0; at < a->plan.buffer_count; at++) {
    hd_export_weight *weight = hd_contents_add_weight(a->contents, a->packed[at], buffers[at].size);
    buffers[at].key = (hd_buffer_key){weight->digest.low, weight->digest.high};
    HD_PUSH(cx, variant->weights, weight);
  }
  a->plan.buffers = buffers;
  hd_check(cx, hd_plan_image_create(&a->plan, &variant->image));
  hd_check(cx, hd_plan_image_read(&variant->image, &variant->plan));
  HD_PUSH(cx, a->contents->variants, variant);
}

hd_export_variant *hd_contents_add(hd_context *cx, hd_export_contents *contents, const char *target,
                                   const hd_compiled *compiled) {
  hd_plan *plan;
  hd_check(cx, hd_plan_image_read(&compiled->image, &plan));
  hd_defer(cx, free, plan);
  addition a = {contents, target, *plan, HD_ARRAY(cx, void *, plan->buffer_count), NULL};
  for (uint32_t at = 0; at < plan->buffer_count; at++)
    hd_pack_constant(cx, compiled, at, a.packed[at] = hd_alloc(cx, plan->buffers[at].size, 1));
  hd_check(cx, hd_protect(contents->cx, add_variant, &a));
  return a.variant;
}
