#include "compiler/driver/tuned.h"

#include <string.h>

#include "compiler/driver/passes.h"
#include "compiler/engine/engine.h"

typedef struct {
  hd_graph *graph;
  const hd_schedules *schedules;
  const hd_compile_settings *settings;
  const char *layer, *device;
  hd_places places;
  hd_map refusals; // from records that were passed over, to the reason

  // One attempt:
  hd_choices *choices;
  const hd_schedules *chosen;
  hd_network *network;
  hd_lowered_kernel kernel;
  hd_lowered_graph result;
} lowering;

static bool is_for_device(const lowering *l, const hd_record *record) {
  return strcmp(record->device, l->device) == 0;
}

static bool computes_layer(hd_nodes nodes, const char *layer) {
  HD_EACH (node, nodes)
    if (!layer || ((*node)->name && strcmp((*node)->name, layer) == 0)) return true;
  return false;
}

// ---- Attempts ----

static void choose_records(hd_context *cx, lowering *l) {
  hd_map by_key = {.by_text = true};
  HD_EACH (record, l->schedules->records)
    if (is_for_device(l, *record) && !hd_map_get(&l->refusals, *record) &&
        !hd_map_get(&by_key, (*record)->key))
      hd_map_put(cx, &by_key, (*record)->key, *record);
  l->choices = HD_ARRAY(cx, hd_choices, l->places.count);
  for (int i = 0; i < l->places.count; i++)
    l->choices[i].record = hd_map_get(&by_key, l->places.items[i].key);
  l->chosen = l->places.count ? hd_schedules_with(cx, l->schedules, l->places, l->choices) : l->schedules;
}

// Runs a step. If it fails, passes over a rule that does not fit the device, or else the record that answered
// last, or all of them if none did. With no record left to blame, the error is the user's to see.
static bool succeeds(hd_context *cx, lowering *l, void (*step)(hd_context *, void *)) {
  hd_choosing *choosing = l->chosen->choosing;
  if (choosing) choosing->latest = choosing->kernel = NULL;
  l->schedules->misfits->latest = NULL;
  hd_status status = hd_protect(cx, step, l);
  if (!status) return true;
  if (!(choosing && choosing->kernel && choosing->kernel->record) &&
      hd_pass_over_misfit(cx, l->schedules->misfits)) {
    hd_status_free(status);
    return false;
  }
  const hd_choices *suspect = !choosing                                      ? NULL
                              : choosing->kernel && choosing->kernel->record ? choosing->kernel
                                                                             : choosing->latest;
  bool has_records = false;
  for (int i = 0; i < l->places.count; i++) has_records |= l->choices[i].record != NULL;
  if (!has_records) hd_check(cx, status);
  hd_defer(cx, (void (*)(void *))hd_status_free, status);
  const char *message = hd_status_message(status);
  const char *reason = hd_format(cx, "%.*s", (int)strcspn(message, "\n"), message);
  for (int i = 0; i < l->places.count; i++)
    if (l->choices[i].record && (!suspect || suspect == &l->choices[i]))
      hd_map_put(cx, &l->refusals, l->choices[i].record, reason);
  return false;
}

static void arrange(hd_context *cx, void *state) {
  lowering *l = state;
  l->network = hd_arrange_network(cx, l->graph, l->chosen);
}

static void lower_kernel(hd_context *cx, void *state) {
  lowering *l = state;
  l->kernel.launches = hd_lower_nodes(cx, l->network, l->kernel.nodes);
}

// A record can change layouts and fusion, so passing one over means starting again.
static bool attempt(hd_context *cx, lowering *l) {
  const hd_compile_settings *settings = l->settings;
  choose_records(cx, l);
  l->result = (hd_lowered_graph){0};
  if (!succeeds(cx, l, arrange)) return false;
  bool is_whole = true;
  hd_nodes all = l->graph->nodes;
  for (int i = 0; i < all.count; i++) {
    l->kernel.nodes = hd_kernel_nodes(cx, l->network, all.items[i]);
    if (!computes_layer(l->kernel.nodes, l->layer)) continue;
    size_t misfits = l->schedules->misfits->known.count;
    is_whole &= succeeds(cx, l, lower_kernel);
    if (l->schedules->misfits->known.count > misfits) break; // the kernels to come may have that rule too
    HD_PUSH(cx, l->result.kernels, l->kernel);
    if (settings->progress)
      settings->progress(settings->progress_state, "scheduling layers", i + 1, all.count);
  }
  return is_whole;
}

static void attempt_until_whole(hd_context *cx, void *state) {
  while (!attempt(cx, state)) continue;
}

void hd_find_misfits(hd_context *cx, hd_graph *graph, const hd_schedules *schedules) {
  bool has_trials = false;
  HD_EACH (rule, schedules->rules) has_trials |= (*rule)->says_fits;
  lowering l = {
      .graph = graph, .schedules = schedules, .settings = HD_NEW(cx, hd_compile_settings), .device = ""};
  if (has_trials) hd_status_free(hd_protect(cx, attempt_until_whole, &l));
}

// ---- Notes ----

typedef struct {
  int count;
  const hd_record *first;
} tally;

static void add_to(tally *t, const hd_record *record) {
  if (!t->count++) t->first = record;
}

// Whether each record of some block for this device has its kernel. A block's records share their device's
// text.
static bool has_whole_block(const lowering *l, const hd_map *keys, hd_record *const *records, int count) {
  bool is_whole = true;
  for (int i = 0; i < count; i++) {
    is_whole &= is_for_device(l, records[i]) && hd_map_get(keys, records[i]->key);
    if (i + 1 < count && records[i + 1]->device == records[i]->device) continue;
    if (is_whole) return true;
    is_whole = true;
  }
  return false;
}

// `records` are all of one file. Beside records for this device, those for others are no news. Nor, beside a
// block that fits, are those for other shapes.
static void note_file(hd_text *notes, const lowering *l, const hd_map *keys, hd_record *const *records,
                      int count) {
  tally here = {0}, absent = {0}, refused = {0};
  bool fits = has_whole_block(l, keys, records, count);
  for (int i = 0; i < count; i++) {
    if (!is_for_device(l, records[i])) continue;
    add_to(&here, records[i]);
    if (!hd_map_get(keys, records[i]->key) && !(fits && records[i]->shapes)) add_to(&absent, records[i]);
    if (hd_map_get(&l->refusals, records[i])) add_to(&refused, records[i]);
  }
  const char *path = records[0]->where.source->path;
  if (!here.count)
    hd_text_line(notes, "%s was tuned on \"%s\", and this is \"%s\", so defaults are used", path,
                 records[0]->device, l->device);
  if (absent.count)
    hd_text_line(notes,
                 "%s: %d of %d records match no kernel of this network at these shapes, and kernels with no "
                 "record use defaults; the first, on line %d, is for %s",
                 path, absent.count, here.count, absent.first->where.line, absent.first->key);
  if (refused.count)
    hd_text_line(notes,
                 "%s: %d of %d records do not fit the rules, so their kernels use defaults; the first is on "
                 "line %d: %s",
                 path, refused.count, here.count, refused.first->where.line,
                 (const char *)hd_map_get(&l->refusals, refused.first));
}

static const char *notes_of(hd_context *cx, const lowering *l) {
  hd_text notes = {.cx = cx};
  hd_map keys = {.by_text = true};
  HD_EACH (place, l->places) hd_map_put(cx, &keys, place->key, place);
  hd_records records = l->schedules->records;
  for (int first = 0, end = 0; first < records.count; first = end) {
    while (end < records.count && records.items[end]->where.source == records.items[first]->where.source)
      end++;
    note_file(&notes, l, &keys, &records.items[first], end - first);
  }
  HD_EACH (old, *l->schedules->outdated)
    hd_text_line(&notes,
                 "%s:%d: this rule of version 1 needs '%s', which has changed since, so the built-in rules "
                 "are used in its place",
                 old->rule->where.source->path, old->rule->where.line, old->name);
  return hd_text_string(&notes);
}

hd_lowered_graph hd_lower_graph(hd_context *cx, hd_graph *graph, const hd_schedules *schedules,
                                const hd_compile_settings *settings, const char *layer) {
  lowering l = {.graph = graph,
                .schedules = schedules,
                .settings = settings,
                .layer = layer,
                .device = hd_record_device(cx, schedules->target, schedules->precision)};
  bool has_records = false;
  HD_EACH (record, schedules->records) has_records |= is_for_device(&l, *record);
  if (has_records) l.places = hd_find_places(cx, graph, schedules);
  attempt_until_whole(cx, &l);
  l.result.network = l.network;
  l.result.notes = hd_format(cx, "%s%s", notes_of(cx, &l), hd_engine_notes(cx, l.network));
  return l.result;
}

hd_launches hd_launches_of(hd_context *cx, const hd_target *target, const hd_lowered_graph *lowered) {
  hd_pass_state state = {.target = target};
  HD_EACH (kernel, lowered->kernels)
    HD_EACH (launch, kernel->launches) HD_PUSH(cx, state.launches, *launch);
  hd_run_passes(cx, HD_PLAN_PHASE, &state);
  return state.launches;
}
