// What a compile has to tell the user that is no error. The text is for people alone: what Heddle itself must
// know of a note is kept beside it, as data.
#ifndef HEDDLE_DRIVER_NOTES_H
#define HEDDLE_DRIVER_NOTES_H

#include "compiler/driver/model.h"

// Makes a copy of `lines` what hd_model_notes gives. NULL is no lines.
void hd_model_set_notes(hd_model *model, const char *lines);
// Says once why a better device was passed over.
void hd_model_add_device_note(hd_model *model);

// A cached plan serves only with its notes, so that a warm start says what a cold one does. Both functions
// make them the model's notes. Recalling fails if there are none, or if a new compile might now do better.
bool hd_model_recall_notes(hd_model *model, hd_digest recipe, const hd_given_input *given);
void hd_model_remember_notes(hd_context *cx, hd_model *model, hd_digest recipe, const hd_given_input *given,
                             const char *lines);

#endif
