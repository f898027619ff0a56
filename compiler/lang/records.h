// Tuned records: the choices that tuning made for one kernel on one device. docs/tuning.md has the syntax.
#ifndef HEDDLE_LANG_RECORDS_H
#define HEDDLE_LANG_RECORDS_H

#include "compiler/base/text.h"
#include "compiler/lang/parser.h"

typedef struct {
  const char *name;  // with its owner's path: "conv.matmul.MR"
  const char *value; // as hd_constant_print spells it
} hd_setting;

typedef HD_VECTOR(hd_setting) hd_settings;

// tuned on "DEVICE" [for "SHAPES"] { kernel "KEY" { PATH: NAME = value, ... } ... }
typedef struct {
  hd_location where, block;
  const char *device, *key; // records of one block share the first pointer
  const char *shapes;       // of the model's inputs, as "1x3x8x8, 1..8x2"; or NULL
  hd_settings settings;
  int version; // of the schedule language
} hd_record;

typedef HD_VECTOR(hd_record *) hd_records;

// Reads what follows the word `tuned`.
void hd_parse_records(hd_parser *p, hd_records *records);
// Adds the line that opens a block. `shapes` may be NULL.
void hd_records_print_head(hd_text *text, const char *device, const char *shapes);
// Adds the `kernel` statement at the text's indentation.
void hd_record_print(hd_text *text, const char *key, hd_settings settings);

// NULL when absent.
const char *hd_settings_find(hd_settings settings, const char *name);
hd_constant hd_setting_value(hd_context *cx, const char *value, hd_location where);

#endif
