#include "runtime/buffers.h"

#include "runtime/device.h"
#include "runtime/system.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

// What tells a buffer from the device's others.
typedef struct {
  hd_buffer_key key;
  uint64_t kind;
  uint64_t number; // of one with no key
} identity;

typedef struct {
  identity id; // first, for compare_identities
  uint64_t offset, size;
  uint32_t index; // in the table of the plan that made the block
} item;

typedef struct hd_block {
  struct hd_block *next;
  void *memory;
  uint64_t size, used; // bytes, with and without the gaps between items
  uint64_t users;      // arguments of bound plans
  bool is_constant, is_filled;
  void *tree; // the items, for tfind
  uint32_t count;
  item items[];
} hd_block;

// ---- Blocks ----

static int compare_identities(const void *a, const void *b) {
  return memcmp(a, b, sizeof(identity));
}

static identity identity_of(const hd_plan_buffer *buffer) {
  return (identity){buffer->key, buffer->kind, 0};
}

static const item *find_item(const hd_block *block, const identity *id) {
  item *const *found = tfind(id, &block->tree, compare_identities);
  return found ? *found : NULL;
}

static hd_block *add_block(hd_device *device, bool is_constant, uint32_t most_items) {
  hd_block *block = calloc(1, sizeof *block + most_items * sizeof(item));
  if (!block) return NULL;
  block->is_constant = is_constant;
  block->next = device->blocks;
  return device->blocks = block;
}

static void keep_item(void *unused) {
  (void)unused;
}

static void free_unused_blocks(hd_device *device, bool keeps_variables) {
  for (hd_block **link = &device->blocks, *block; (block = *link);) {
    if (block->users || (keeps_variables && !block->is_constant && block->is_filled)) {
      link = &block->next;
      continue;
    }
    *link = block->next;
    if (block->memory) device->driver->release(device, block->memory, block->size);
    tdestroy(block->tree, keep_item);
    free(block);
  }
}

// ---- Placing ----

typedef struct {
  hd_device *device;
  const hd_plan *plan;
  const hd_buffer_source *source;
  identity *ids;  // of the plan's buffers
  hd_block *open; // the one that takes new constants, or NULL
} binder;

// Arguments that an OpenCL kernel reaches through one base, and that must so lie in one block. Anywhere else,
// a group is one argument.
typedef struct {
  const hd_plan_launch *launch;
  uint32_t first;
} group;

// The member after `at`, or the launch's count of arguments.
static uint32_t next_member(group g, uint32_t at) {
  if (!g.launch->bases) return g.launch->argument_count;
  do at++;
  while (at < g.launch->argument_count && g.launch->bases[at] != g.first);
  return at;
}

#define EACH_MEMBER(at, g)                                                                                   \
  for (uint32_t at = (g).first; at < (g).launch->argument_count; at = next_member(g, at))

// The room that the block needs for the members that it lacks.
static uint64_t missing_bytes(const binder *b, const hd_block *block, group g) {
  uint64_t bytes = 0;
  EACH_MEMBER(at, g) {
    uint32_t index = g.launch->arguments[at].index;
    if (!find_item(block, &b->ids[index])) bytes += hd_plan_buffer_room(&b->plan->buffers[index]);
  }
  return bytes;
}

static bool fits(const binder *b, const hd_block *block, uint64_t start, group g) {
  uint64_t limit = (uint64_t)b->device->target.buffer_bytes;
  return !limit || start + missing_bytes(b, block, g) <= limit;
}

// One that has all of the group, or else one that has room for it. NULL when out of memory.
static hd_block *choose_block(binder *b, group g) {
  for (hd_block *block = b->device->blocks; block; block = block->next)
    if (!missing_bytes(b, block, g)) return block;
  if (g.launch->arguments[g.first].region == HD_REGION_VARIABLE) return add_block(b->device, false, 1);
  if (!b->open || !fits(b, b->open, b->open->size, g))
    b->open = add_block(b->device, true, b->plan->buffer_count);
  return b->open;
}

static const item *add_item(const binder *b, hd_block *block, group g, uint32_t index) {
  const hd_plan_buffer *buffer = &b->plan->buffers[index];
  const hd_buffer_source *source = b->source;
  uint64_t aligned =
      hd_round_up(block->size, source->alignment ? source->alignment(source->state, b->plan, index) : 1);
  if (fits(b, block, aligned, g)) block->size = aligned;
  block->used += hd_plan_buffer_room(buffer);
  item *added = &block->items[block->count++];
  *added = (item){b->ids[index], block->size, buffer->size, index};
  block->size += hd_plan_buffer_room(buffer);
  return tsearch(added, &block->tree, compare_identities) ? added : NULL;
}

static hd_status place_group(binder *b, group g, hd_buffer_place *places) {
  hd_block *block = choose_block(b, g);
  if (!block) return hd_out_of_memory();
  EACH_MEMBER(at, g) {
    const hd_plan_argument *argument = &g.launch->arguments[at];
    const item *found = find_item(block, &b->ids[argument->index]);
    if (!found && !(found = add_item(b, block, g, argument->index))) return hd_out_of_memory();
    uint64_t size = b->plan->buffers[argument->index].size;
    if (found->size != size)
      return hd_status_make(HD_INVALID,
                            "one buffer has %" PRIu64 " bytes in this plan, and %" PRIu64 " in another", size,
                            found->size);
    places[at] = (hd_buffer_place){NULL, found->offset + argument->offset, block};
    block->users++;
  }
  return NULL;
}

static hd_status place_arguments(binder *b, const hd_plan_launch *launch, hd_buffer_place *places) {
  bool reads_in_place = b->source->data && b->device->info.api == HD_CPU;
  for (uint32_t at = 0; at < launch->argument_count; at++) {
    const hd_plan_argument *argument = &launch->arguments[at];
    if (reads_in_place && argument->region == HD_REGION_WEIGHTS)
      places[at] = (hd_buffer_place){(void *)b->source->data[argument->index], argument->offset, NULL};
    else if (hd_is_buffer(argument) && !places[at].block)
      HD_TRY(place_group(b, (group){launch, at}, places));
  }
  return NULL;
}

// ---- Filling ----

// Neighbours in the source are sent together.
static hd_status copy_items(const binder *b, const hd_block *block) {
  const void *const *data = b->source->data;
  const item *end = block->items + block->count;
  for (const item *first = block->items, *next; first < end; first = next) {
    const char *start = data[first->index];
    for (next = first + 1;
         next < end && (uintptr_t)data[next->index] - (uintptr_t)start == next->offset - first->offset;)
      next++;
    HD_TRY(b->device->driver->write(b->device, block->memory, first->offset, start,
                                    (next < end ? next->offset : block->size) - first->offset));
  }
  return NULL;
}

static hd_status ask_source(const binder *b, const hd_block *block, char *host) {
  if (!b->source->fill) return NULL;
  hd_buffer_request *requests = calloc(block->count, sizeof *requests);
  if (!requests) return hd_out_of_memory();
  for (uint32_t at = 0; at < block->count; at++)
    requests[at] = (hd_buffer_request){block->items[at].index, host + block->items[at].offset};
  hd_status status = b->source->fill(b->source->state, b->plan, requests, block->count);
  free(requests);
  return status;
}

static hd_status fill_block(const binder *b, hd_block *block) {
  hd_device *device = b->device;
  HD_TRY(device->driver->allocate(device, block->size, block->is_constant, &block->memory));
  if (b->source->data) return copy_items(b, block);
  if (device->info.api == HD_CPU) return ask_source(b, block, block->memory);
  void *host;
  HD_TRY(hd_pages_map(block->size, "the weights", &host));
  hd_status status = ask_source(b, block, host);
  if (!status) status = device->driver->write(device, block->memory, 0, host, block->size);
  hd_pages_unmap(host, block->size);
  return status;
}

// ---- Binding ----

static hd_status bind(binder *b, hd_buffer_place **places) {
  const hd_plan *plan = b->plan;
  for (uint32_t at = 0; at < plan->buffer_count; at++) {
    identity *id = &b->ids[at];
    *id = identity_of(&plan->buffers[at]);
    if (!id->key.low && !id->key.high) id->number = ++b->device->private_buffers;
  }
  for (uint32_t at = 0; at < plan->launch_count; at++)
    HD_TRY(place_arguments(b, &plan->launches[at], places[at]));
  for (hd_block *block = b->device->blocks; block && !block->is_filled; block = block->next) {
    HD_TRY(fill_block(b, block));
    block->is_filled = true;
  }
  for (uint32_t at = 0; at < plan->launch_count; at++)
    for (hd_buffer_place *it = places[at]; it < places[at] + plan->launches[at].argument_count; it++)
      if (it->block) it->memory = it->block->memory;
  return NULL;
}

// The rows follow their pointers in one allocation.
static hd_buffer_place **create_places(const hd_plan *plan) {
  size_t count = 1;
  for (uint32_t at = 0; at < plan->launch_count; at++) count += plan->launches[at].argument_count;
  hd_buffer_place **places =
      calloc(1, plan->launch_count * sizeof(hd_buffer_place *) + count * sizeof(hd_buffer_place));
  if (!places) return NULL;
  hd_buffer_place *row = (hd_buffer_place *)(places + plan->launch_count);
  for (uint32_t at = 0; at < plan->launch_count; row += plan->launches[at++].argument_count) places[at] = row;
  return places;
}

hd_status hd_buffers_bind(hd_device *device, const hd_plan *plan, const hd_buffer_source *source,
                          hd_buffer_place ***out_places) {
  binder b = {device, plan, source, calloc(plan->buffer_count + 1, sizeof *b.ids), NULL};
  hd_buffer_place **places = create_places(plan);
  hd_status status = b.ids && places ? bind(&b, places) : hd_out_of_memory();
  free(b.ids);
  if (status)
    hd_buffers_unbind(device, plan, places);
  else
    *out_places = places;
  return status;
}

void hd_buffers_unbind(hd_device *device, const hd_plan *plan, hd_buffer_place **places) {
  for (uint32_t at = 0; places && at < plan->launch_count; at++)
    for (hd_buffer_place *it = places[at]; it < places[at] + plan->launches[at].argument_count; it++)
      if (it->block) it->block->users--;
  free(places);
  free_unused_blocks(device, true);
}

void hd_buffers_destroy(hd_device *device) {
  free_unused_blocks(device, false);
}

// ---- Asking ----

// Exactly one of `from` and `to` is NULL.
static hd_status copy_variable(hd_device *device, const hd_plan_buffer *buffer, const void *from, void *to) {
  identity id = identity_of(buffer);
  const hd_block *block = device->blocks;
  while (block && !find_item(block, &id)) block = block->next;
  if (!block || block->is_constant || block->items->size != buffer->size)
    return hd_status_make(HD_INVALID, "no plan has bound such a parameter");
  if (!buffer->size) return NULL;
  HD_TRY(hd_device_enter(device));
  hd_status status = from ? device->driver->write(device, block->memory, 0, from, buffer->size)
                          : device->driver->read(device, block->memory, to, buffer->size);
  hd_device_leave(device);
  return status;
}

hd_status hd_buffer_read(hd_device *device, const hd_plan_buffer *buffer, void *out) {
  return copy_variable(device, buffer, NULL, out);
}

hd_status hd_buffer_write(hd_device *device, const hd_plan_buffer *buffer, const void *data) {
  return copy_variable(device, buffer, data, NULL);
}

uint64_t hd_constant_bytes(const hd_device *device) {
  uint64_t bytes = 0;
  for (const hd_block *block = device->blocks; block; block = block->next)
    if (block->is_constant) bytes += block->used;
  return bytes;
}
