#include <math.h>
#include <string.h>

#include "compiler/driver/ranged_plans.h"
#include "compiler/driver/tuned.h"
#include "compiler/graph/counts.h"
#include "compiler/import/host.h"
#include "compiler/lang/schedule_upgrade.h"
#include "compiler/tune/tuner.h"

// ---- Asking ----

hd_config hd_config_copy(hd_tuner *t, hd_config config) {
  return HD_COPY(t->cx, hd_trial *, config, t->sites.count);
}

static bool covers(const hd_tuner *t, int place, int kernel) {
  const hd_place *p = &t->places.items[place];
  for (int i = 0; i < p->link_count; i++)
    if (p->links[i] == kernel) return true;
  return place == kernel;
}

bool hd_places_overlap(const hd_tuner *t, int a, int b) {
  const hd_place *p = &t->places.items[a];
  for (int i = 0; i < p->link_count; i++)
    if (covers(t, b, p->links[i])) return true;
  return covers(t, b, a);
}

int hd_live_places(const hd_tuner *t, const hd_site *site) {
  int count = 0;
  HD_EACH (place, site->places) count += t->is_live[*place];
  return count;
}

hd_trial *hd_best_trial(const hd_site *site) {
  hd_trial *best = NULL;
  HD_EACH (trial, site->trials)
    if ((*trial)->timings && !(*trial)->is_dismissed && (!best || (*trial)->ms < best->ms)) best = *trial;
  return best;
}

double hd_links_ms(const hd_tuner *t, const hd_site *chain) {
  const hd_place *place = &t->places.items[chain->places.items[0]];
  double ms = 0;
  for (int i = 0; i < place->link_count; i++) {
    const hd_trial *best = hd_best_trial(t->site_of[place->links[i]]);
    if (!best) return 0;
    ms += best->ms;
  }
  return ms;
}

// ---- Finding ----

static double work_of(const hd_instance *instance) {
  double work = 0;
  HD_EACH (stage, instance->stages)
    work += (double)hd_domain_points(&stage->func->axes) * (double)hd_domain_points(&stage->func->steps);
  HD_EACH (child, instance->children) work += work_of(*child);
  return work;
}

static void add_sizes(hd_context *cx, hd_site *site, hd_values values) {
  HD_EACH (value, values)
    for (int axis = 0; axis < (*value)->shape.rank; axis++)
      HD_PUSH(cx, site->sizes, log2(fmax((double)hd_capacity(cx, (*value)->shape.dims[axis]), 1)));
}

static hd_site *create_site(hd_tuner *t, const hd_place *place) {
  hd_context *cx = t->cx;
  hd_site *site = HD_NEW(cx, hd_site);
  *site = (hd_site){.key = hd_format(cx, "%s", place->key),
                    .number = t->sites.count,
                    .is_chain = place->link_count,
                    .tried = {.by_text = true},
                    .by_code = {.by_text = true}};
  hd_text label = {.cx = cx}, ops = {.cx = cx};
  for (int i = 0; i < (site->is_chain ? place->link_count : 1); i++) {
    const hd_node *node = site->is_chain ? t->places.items[place->links[i]].node : place->node;
    hd_text_add(&label, "%s%s", i ? " > " : "",
                node->name && *node->name ? node->name : hd_op_name(node->op));
    hd_text_item(&ops, hd_op_name(node->op));
    add_sizes(cx, site, node->inputs);
    add_sizes(cx, site, node->outputs);
    site->work += site->is_chain ? 0 : work_of(node->definition);
  }
  site->label = hd_text_string(&label);
  site->op = hd_text_string(&ops);
  if (site->is_chain) {
    site->apart = HD_NEW(cx, hd_trial);
    *site->apart = (hd_trial){.site = site, .is_checked = true};
    HD_PUSH(cx, site->apart->settings, (hd_setting){HD_CHAIN_RULE, HD_NO_CHAIN});
  }
  HD_PUSH(cx, t->sites, site);
  return site;
}

static void attach_records(hd_tuner *t, const hd_map *by_key, hd_records records) {
  HD_EACH (record, records) {
    hd_site *site = hd_map_get(by_key, (*record)->key);
    if (!site || strcmp((*record)->device, t->device) != 0) continue;
    if (!site->given) site->given = *record;
  }
}

// ---- Shards ----

// A chain competes with its links, so they go to the same machine. Every machine must come to the same split,
// so it goes by the definitions' work and not by timings: the heaviest family goes to the lightest shard.
static void choose_shard(hd_tuner *t) {
  int count = t->sites.count, shards = t->options.shard_count ? t->options.shard_count : 1;
  int *family = HD_ARRAY(t->cx, int, count);
  for (int i = 0; i < count; i++) family[i] = i;
  for (int place = 0; place < t->places.count; place++) {
    for (int link = 0; link < t->places.items[place].link_count; link++) {
      int from = family[t->site_of[t->places.items[place].links[link]]->number];
      int to = family[t->site_of[place]->number];
      for (int i = 0; i < count; i++)
        if (family[i] == from) family[i] = to;
    }
  }
  double *work = HD_ARRAY(t->cx, double, count), *load = HD_ARRAY(t->cx, double, count);
  HD_EACH (site, t->sites) work[family[(*site)->number]] += 1 + (*site)->work * (*site)->places.count;
  for (int round = 0; round < count; round++) {
    int heaviest = 0, lightest = 0;
    for (int i = 0; i < count; i++) {
      if (work[i] > work[heaviest]) heaviest = i;
      if (i < shards && load[i] < load[lightest]) lightest = i;
    }
    if (work[heaviest] == 0) return;
    load[lightest] += work[heaviest];
    work[heaviest] = 0;
    HD_EACH (site, t->sites)
      if (family[(*site)->number] == heaviest) (*site)->is_in_shard = lightest == t->options.shard;
  }
}

static bool has_counted_size(hd_context *cx, hd_values values) {
  HD_EACH (value, values)
    if (hd_any_is_counted(cx, (*value)->shape.dims, (*value)->shape.rank)) return true;
  return false;
}

// Their times depend on the data, of which plans with made-up weights tell nothing.
static void leave_out_counted(hd_tuner *t) {
  for (int i = 0; i < t->places.count; i++) {
    const hd_node *node = t->places.items[i].node;
    if (has_counted_size(t->cx, node->inputs) || has_counted_size(t->cx, node->outputs) ||
        node->outputs.items[0]->count)
      t->site_of[i]->is_in_shard = false;
  }
}

void hd_find_sites(hd_tuner *t) {
  hd_context *cx = t->cx;
  hd_records earlier = hd_output_open(t);
  hd_graph *graph = hd_model_specialise(cx, t->model, t->given);
  if (graph->handover && graph->handover->rest.size)
    hd_report_event(t, NULL,
                    hd_format(cx, "only the model's first segment is tuned: %s", graph->dynamic_cause));
  hd_compile_settings settings = hd_settings_for_ranges(t->model->settings, t->ranges);
  const hd_schedules *schedules = hd_prepare_graph(cx, graph, HD_COPY(cx, hd_compile_settings, &settings, 1));
  hd_upgrade_records(cx, earlier, schedules->files);
  hd_find_misfits(cx, graph, schedules);
  t->places = hd_find_places(cx, graph, schedules);
  t->site_of = HD_ARRAY(cx, hd_site *, t->places.count);
  t->is_live = HD_ARRAY(cx, bool, t->places.count);
  hd_map by_key = {.by_text = true};
  for (int i = 0; i < t->places.count; i++) {
    hd_site *site = hd_map_get(&by_key, t->places.items[i].key);
    if (!site) site = create_site(t, &t->places.items[i]);
    hd_map_put(cx, &by_key, site->key, site);
    HD_PUSH(cx, site->places, i);
    t->site_of[i] = site;
  }
  attach_records(t, &by_key, earlier);
  attach_records(t, &by_key, schedules->records);
  choose_shard(t);
  leave_out_counted(t);
  HD_EACH (place, t->places) place->node = NULL;
  hd_model_file_forget(t->model->file);
}
