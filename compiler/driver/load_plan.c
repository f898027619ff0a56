#include "compiler/driver/load_plan.h"

#include "compiler/base/builtin.h"
#include "compiler/base/parallel.h"
#include "runtime/program.h"
#include "runtime/system.h"

#include <unistd.h>

// A copy is safe from whatever happens to the file. But fresh memory for more than this can cost as much as
// all the rest of a start, so the large constants are then mapped.
enum { MOST_COPIED_BYTES = 32 << 20, LEAST_MAPPED_BYTES = 128 << 10 };

typedef struct {
  hd_context *cx;
  hd_cache *cache;
  const hd_compiled *compiled;
  const hd_plan *plan;
  bool maps;           // the large constants that the cache has
  bool *was_requested; // for each buffer; NULL while none was
  // The requests at hand.
  const hd_buffer_request *requests;
  uint32_t count;
  bool *is_cached;
} loader;

static hd_digest key_in_cache(const hd_plan_buffer *buffer) {
  hd_digest key = {buffer->key.low, buffer->key.high};
  hd_digest_add_text(&key, hd_build_digest);
  return key;
}

static void meet_plan(loader *l, const hd_plan *plan) {
  if (l->plan) return;
  l->plan = plan;
  l->maps = l->cache && hd_plan_weight_bytes(plan) > MOST_COPIED_BYTES;
}

// Linux maps a file in huge pages if it starts on one. The gaps would be waste in a GPU's memory, or beside
// constants that have to be packed.
static uint64_t alignment_of(void *state, const hd_plan *plan, uint32_t index) {
  loader *l = state;
  meet_plan(l, plan);
  uint64_t size = plan->buffers[index].size;
  if (!l->maps || size < LEAST_MAPPED_BYTES) return HD_PLAN_ALIGNMENT;
  bool stays_mapped = plan->target.api == HD_CPU && !l->compiled->contents;
  return stays_mapped && size >= HD_HUGE_PAGE_BYTES ? HD_HUGE_PAGE_BYTES : (uint64_t)sysconf(_SC_PAGESIZE);
}

static hd_status map_constant(void *state, int64_t at) {
  const loader *l = state;
  const hd_plan_buffer *buffer = &l->plan->buffers[l->requests[at].index];
  void *data = l->requests[at].data;
  if (buffer->size < LEAST_MAPPED_BYTES || (uintptr_t)data % (uintptr_t)sysconf(_SC_PAGESIZE)) return NULL;
  return hd_cache_map_into(l->cache, HD_ENTRY_CONSTANT, key_in_cache(buffer), data, buffer->size,
                           &l->is_cached[at]);
}

static hd_status copy_constant(void *state, int64_t at) {
  const loader *l = state;
  const hd_plan_buffer *buffer = &l->plan->buffers[l->requests[at].index];
  l->is_cached[at] = l->is_cached[at] || !buffer->size ||
                     hd_cache_read_into(l->cache, HD_ENTRY_CONSTANT, key_in_cache(buffer),
                                        l->requests[at].data, buffer->size);
  return NULL;
}

static hd_status write_constant(void *state, int64_t at) {
  const loader *l = state;
  const hd_plan_buffer *buffer = &l->plan->buffers[l->requests[at].index];
  if (!l->is_cached[at])
    hd_cache_write(l->cache, HD_ENTRY_CONSTANT, key_in_cache(buffer), l->requests[at].data, buffer->size);
  return NULL;
}

static void fill_requests(hd_context *cx, void *state) {
  loader *l = state;
  if (!l->was_requested) l->was_requested = HD_ARRAY(cx, bool, l->plan->buffer_count);
  l->is_cached = HD_ARRAY(cx, bool, l->count);
  if (l->maps) hd_check(cx, hd_parallel_for(l->count, map_constant, l));
  if (l->cache) hd_check(cx, hd_parallel_for(l->count, copy_constant, l));
  bool has_packed = false;
  for (uint32_t at = 0; at < l->count; at++) {
    l->was_requested[l->requests[at].index] = true;
    if (l->is_cached[at]) continue;
    if (!l->compiled->contents) hd_raise(cx, HD_IO, "the cache no longer has one of the plan's constants");
    hd_pack_constant(cx, l->compiled, l->requests[at].index, l->requests[at].data);
    has_packed = true;
  }
  if (l->cache && has_packed) hd_check(cx, hd_parallel_for(l->count, write_constant, l));
}

static hd_status fill(void *state, const hd_plan *plan, const hd_buffer_request *requests, uint32_t count) {
  loader *l = state;
  meet_plan(l, plan);
  l->requests = requests;
  l->count = count;
  return hd_protect(l->cx, fill_requests, l);
}

hd_status hd_load_plan(hd_context *cx, hd_device *device, hd_cache *cache, hd_compiled *compiled,
                       hd_program **out_program) {
  loader l = {.cx = cx, .cache = cache, .compiled = compiled};
  HD_TRY(hd_program_load(device, &compiled->image,
                         &(hd_buffer_source){.fill = fill, .state = &l, .alignment = alignment_of},
                         out_program));
  // Those that the device had are in use too, and must not leave the cache before the plan does.
  const hd_plan *plan = hd_program_plan(*out_program);
  for (uint32_t at = 0; at < plan->buffer_count; at++)
    if (!l.was_requested || !l.was_requested[at])
      hd_cache_touch(cache, HD_ENTRY_CONSTANT, key_in_cache(&plan->buffers[at]));
  return NULL;
}
