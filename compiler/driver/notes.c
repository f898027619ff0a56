#include "compiler/driver/notes.h"

#include "compiler/engine/engine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// As the cache keeps them.
typedef struct {
  hd_setbacks setbacks;
  char lines[];
} stored_notes;

const char *hd_model_notes(const hd_model *model) {
  return model->notes ? model->notes : "";
}

void hd_model_set_notes(hd_model *model, const char *lines) {
  char *old = model->notes;
  model->notes = lines && *lines ? strdup(lines) : NULL; // first, so that no fork finds a freed pointer here
  free(old);
}

void hd_model_add_device_note(hd_model *model) {
  char *both;
  if (!*model->device->note || asprintf(&both, "%s\n%s", model->device->note, hd_model_notes(model)) < 0)
    return;
  hd_model_set_notes(model, both);
  free(both);
  *model->device->note = '\0';
}

static hd_digest key_of(const hd_model *model, hd_digest key, const hd_given_input *given) {
  hd_digest_add_text(&key, "notes");
  for (int at = 0; at < model->file->inputs.count; at++)
    hd_digest_add(&key, given[at].shape.dims, (size_t)given[at].shape.rank * sizeof(int64_t));
  return key;
}

bool hd_model_recall_notes(hd_model *model, hd_digest recipe, const hd_given_input *given) {
  void *bytes;
  size_t size;
  if (!hd_cache_read(model->cache, HD_ENTRY_NOTE, key_of(model, recipe, given), &bytes, &size)) return false;
  const stored_notes *stored = bytes;
  bool is_whole = size > sizeof *stored && !((const char *)bytes)[size - 1];
  if (is_whole) hd_model_set_notes(model, stored->lines);
  bool is_current = is_whole && !hd_setbacks_may_have_passed(stored->setbacks);
  free(bytes);
  return is_current;
}

void hd_model_remember_notes(hd_context *cx, hd_model *model, hd_digest recipe, const hd_given_input *given,
                             const char *lines) {
  size_t size = sizeof(stored_notes) + strlen(lines) + 1;
  stored_notes *stored = hd_alloc(cx, size, 1);
  stored->setbacks = model->settings.engines->setbacks;
  memcpy(stored->lines, lines, strlen(lines) + 1);
  hd_model_set_notes(model, lines);
  hd_cache_write(model->cache, HD_ENTRY_NOTE, key_of(model, recipe, given), stored, size);
}
