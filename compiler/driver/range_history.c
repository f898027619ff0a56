#include "compiler/driver/range_history.h"

#include "compiler/driver/successor.h"
#include "runtime/program.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CACHED = 64 };

// From malloc, as is its record.
typedef struct hd_latest_ranges {
  hd_digest key;
  hd_range_record *record;
  struct hd_latest_ranges *next;
} latest_ranges;

static hd_digest key_of(const hd_model *model, const hd_tensor *inputs) {
  hd_digest key = model->recipe;
  hd_digest_add_text(&key, "ranges");
  for (const hd_tensor *input = inputs; input < inputs + model->file->inputs.count; input++) {
    HD_DIGEST_ADD(&key, input->type);
    HD_DIGEST_ADD(&key, input->shape.rank);
  }
  return key;
}

static size_t record_bytes(int count) {
  return sizeof(hd_range_record) + (size_t)count * sizeof(hd_axis_range);
}

static latest_ranges *find_latest(const hd_model *model, hd_digest key) {
  latest_ranges *it = model->latest_ranges;
  while (it && !hd_digest_equal(it->key, key)) it = it->next;
  return it;
}

static bool is_sound(const hd_range_record *record, int count) {
  for (const hd_axis_range *it = record->axes; it < record->axes + count; it++)
    if (it->source < 0 || it->source >= count || it->addend >= count) return false;
  return record->count == count;
}

static bool has_pins(const hd_range_record *record) {
  for (int at = 0; at < record->count; at++)
    if (record->axes[at].is_pinned) return true;
  return false;
}

hd_range_history hd_read_history(hd_context *cx, const hd_model *model, const hd_tensor *inputs) {
  hd_range_history history = {0};
  hd_digest key = key_of(model, inputs);
  int count = 0;
  for (int at = 0; at < model->file->inputs.count; at++) count += inputs[at].shape.rank;
  void *bytes = NULL;
  size_t size = 0, stride = record_bytes(count);
  if (hd_cache_read(model->cache, HD_ENTRY_NOTE, key, &bytes, &size)) hd_defer(cx, free, bytes);
  for (size_t at = 0; bytes && at + stride <= size; at += stride) {
    hd_range_record *record = (hd_range_record *)((char *)bytes + at);
    if (!is_sound(record, count)) continue;
    HD_PUSH(cx, history.cached, record);
    if (!record->has_failed && hd_digest_equal(record->declared, (hd_digest){0})) history.latest = record;
  }
  // What an earlier process has learnt tells more than one exact shape does.
  const latest_ranges *own = find_latest(model, key);
  const hd_range_record *record = own ? own->record : NULL;
  if (record &&
      (!history.latest || record->has_failed || has_pins(record) || hd_ranges_vary(hd_ranges_of(record))))
    history.latest = hd_copy(cx, record, 1, stride);
  return history;
}

static bool takes_count(const hd_plan *plan, const hd_plan_launch *launch) {
  for (const hd_plan_argument *it = launch->arguments; it < launch->arguments + launch->argument_count; it++)
    if (it->region == HD_REGION_SIZES &&
        plan->sizes[it->offset / sizeof(int32_t)].input == HD_SIZE_IS_COUNTED)
      return true;
  return false;
}

// Room that is guessed for a size from data is the same whatever the inputs' capacities are. The rest of the
// arena is judged by the largest launch that takes no such size.
static uint64_t growing_arena_bytes(const hd_program *program) {
  const hd_plan *plan = hd_program_plan(program);
  if (!hd_has_guessed_room(plan)) return hd_program_get_info(program)->arena_bytes;
  double largest = 1, largest_uncounted = 0;
  for (const hd_plan_launch *it = plan->launches; it < plan->launches + plan->launch_count; it++) {
    double bytes = (double)it->bytes;
    for (const hd_plan_argument *taken = it->arguments; taken < it->arguments + it->argument_count; taken++)
      if (hd_is_buffer(taken)) bytes -= (double)plan->buffers[taken->index].size;
    largest = fmax(largest, bytes);
    if (!takes_count(plan, it)) largest_uncounted = fmax(largest_uncounted, bytes);
  }
  return (uint64_t)((double)plan->arena_bytes * largest_uncounted / largest);
}

hd_range_record *hd_range_record_create(hd_context *cx, hd_ranges ranges, hd_digest declared,
                                        const hd_program *program) {
  const hd_program_info *info = hd_program_get_info(program);
  hd_range_record *record = hd_alloc(cx, 1, record_bytes(ranges.count));
  *record =
      (hd_range_record){declared, growing_arena_bytes(program), info->weight_bytes, .count = ranges.count};
  for (int at = 0; at < hd_program_input_count(program); at++)
    record->has_pinned_shapes |=
        hd_program_input(program, at)->is_pinned && !hd_program_output(program, 0)->is_dynamic;
  for (int at = 0; at < hd_program_output_count(program); at++)
    record->working_bytes += hd_program_output(program, at)->size;
  for (int at = 0; at < ranges.count; at++) record->axes[at] = ranges.axes[at];
  return record;
}

void hd_remember_ranges(hd_context *cx, hd_model *model, const hd_tensor *inputs,
                        const hd_range_record *record) {
  hd_digest key = key_of(model, inputs);
  latest_ranges *it = find_latest(model, key);
  if (!it) {
    if (!(it = malloc(sizeof *it))) hd_check(cx, hd_out_of_memory());
    *it = (latest_ranges){key, NULL, model->latest_ranges};
    model->latest_ranges = it;
  }
  if (!it->record) it->record = malloc(record_bytes(record->count));
  if (!it->record) hd_raise(cx, HD_OUT_OF_MEMORY, "there is no memory to record the model's ranges");
  memcpy(it->record, record, record_bytes(record->count));
}

void hd_cache_ranges(hd_context *cx, hd_model *model, const hd_tensor *inputs,
                     const hd_range_record *record) {
  hd_range_history history = hd_read_history(cx, model, inputs);
  size_t stride = record_bytes(record->count), size = 0;
  char *bytes = hd_alloc(cx, MOST_CACHED, stride);
  for (int at = history.cached.count < MOST_CACHED ? 0 : history.cached.count - MOST_CACHED + 1;
       at < history.cached.count; at++) {
    if (memcmp(history.cached.items[at], record, stride) == 0) continue;
    memcpy(bytes + size, history.cached.items[at], stride);
    size += stride;
  }
  memcpy(bytes + size, record, stride);
  hd_cache_write(model->cache, HD_ENTRY_NOTE, key_of(model, inputs), bytes, size + stride);
}

void hd_forget_history(hd_model *model) {
  for (latest_ranges *it; (it = model->latest_ranges); free(it)) {
    model->latest_ranges = it->next;
    free(it->record);
  }
}
