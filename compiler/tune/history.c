#include <stdlib.h>

#include "compiler/base/builtin.h"
#include "compiler/engine/engine.h"
#include "compiler/lang/schedule_file.h"
#include "compiler/opencv/translate.h"
#include "compiler/tune/tuner.h"

// Of all that decides a trial's code and time. Records do not, so a file of them may come and go.
static hd_digest key_of_run(hd_tuner *t) {
  hd_digest key = t->model->kernels.compiler;
  hd_digest_add_text(&key, "trials");
  hd_digest_add_text(&key, hd_build_digest);
  hd_digest_add_text(&key, t->model->device->name);
  hd_digest_add_text(&key, t->device);
  HD_DIGEST_ADD(&key, t->model->settings.target);
  HD_DIGEST_ADD(&key, t->options.own_rules_only);
  HD_DIGEST_ADD(&key, t->options.tries_cudnn);
  HD_DIGEST_ADD(&key, t->model->settings.engines->asked);
  for (int at = 0; hd_ranges_vary(t->ranges) && at < t->samples.count; at++)
    for (const hd_tensor *it = t->samples.items[at]; it < t->samples.items[at] + t->model->file->inputs.count;
         it++)
      hd_digest_add(&key, it->shape.dims, (size_t)it->shape.rank * sizeof *it->shape.dims);
  HD_EACH (source, t->model->ops) hd_digest_add_text(&key, source->text);
  HD_EACH (source, t->model->schedules) {
    const hd_schedule_file *file =
        hd_is_opencv_schedule(source) ? NULL : hd_schedule_file_parse(t->cx, source);
    if (!file || file->rules.count || file->definitions.count) hd_digest_add_text(&key, source->text);
  }
  return key;
}

static hd_digest key_of_site(hd_digest key, const hd_site *site) {
  hd_digest_add_text(&key, site->key);
  return key;
}

static void put_trial(hd_message *m, const hd_trial *trial) {
  hd_put_settings(m, trial->settings);
  hd_put_decisions(m, trial->decisions);
  hd_put_int(m, trial->entries.count);
  HD_EACH (entry, trial->entries) hd_put_text(m, *entry);
  HD_PUT(m, trial->layouts);
  HD_PUT(m, trial->ms);
  hd_put_int(m, trial->is_dismissed);
}

static hd_trial *take_trial(hd_message *m, hd_site *site) {
  hd_trial *trial = HD_NEW(m->cx, hd_trial);
  *trial = (hd_trial){.site = site, .settings = hd_take_settings(m), .timings = 1};
  trial->decisions = hd_take_decisions(m);
  for (int64_t left = hd_take_int(m); left > 0; left--) HD_PUSH(m->cx, trial->entries, hd_take_text(m));
  HD_TAKE(m, trial->layouts);
  HD_TAKE(m, trial->ms);
  trial->is_dismissed = hd_take_int(m);
  return trial;
}

// Times are stored beside the default's, since the machine may be busier another day.
void hd_history_save(hd_tuner *t) {
  hd_message *m = &t->message;
  hd_digest key = key_of_run(t);
  HD_EACH (each, t->sites) {
    const hd_site *site = *each;
    if (!site->is_in_shard || site->trials.count < 2) continue;
    hd_message_clear(m);
    HD_PUT(m, site->preset->ms);
    HD_EACH (trial, site->trials)
      if ((*trial)->timings || (*trial)->is_dismissed) put_trial(m, *trial);
    hd_cache_write(t->model->cache, HD_ENTRY_NOTE, key_of_site(key, site), m->bytes, m->size);
  }
}

void hd_history_load(hd_tuner *t) {
  hd_digest key = key_of_run(t);
  HD_EACH (each, t->sites) {
    hd_site *site = *each;
    hd_message *m = &t->message;
    void *bytes;
    size_t size;
    if (hd_is_exhausted(site) ||
        !hd_cache_read(t->model->cache, HD_ENTRY_NOTE, key_of_site(key, site), &bytes, &size))
      continue;
    hd_message_free(m);
    *m = (hd_message){.cx = t->cx, .bytes = bytes, .size = size, .capacity = size};
    double then_ms = 0;
    HD_TAKE(m, then_ms);
    while (m->taken < m->size) {
      hd_trial *trial = take_trial(m, site);
      if (then_ms > 0 && site->preset->ms > 0) trial->ms *= site->preset->ms / then_ms;
      t->report.recalled += hd_add_trial(t, trial) != site->plain;
    }
  }
}
