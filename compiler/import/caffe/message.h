// A protocol buffer as a tree of named fields. Text and binary files read to the same tree, and text needs no
// schema, so that a fork's layers parse.
#ifndef HEDDLE_IMPORT_CAFFE_MESSAGE_H
#define HEDDLE_IMPORT_CAFFE_MESSAGE_H

#include "compiler/import/layer.h"
#include "compiler/import/wire.h"

typedef enum {
  HD_CAFFE_MESSAGE, // fields, weights
  HD_CAFFE_WHOLE,   // number; true is 1
  HD_CAFFE_REAL,    // number
  HD_CAFFE_WORD,    // text: a member of an enumeration
  HD_CAFFE_STRING,  // text
  HD_CAFFE_OPAQUE, // from a binary file, and not understood. Unless the schema has it, its name is "#NUMBER".
} hd_caffe_kind;

// A repeated field is in its message once for each value.
typedef struct hd_caffe_field {
  hd_caffe_kind kind;
  const char *name, *text;
  hd_location where;
  double number;
  HD_VECTOR(const struct hd_caffe_field *) fields;
  HD_VECTOR(float) weights; // a blob's `data` or `double_data`. They may lie in the file, unaligned.
} hd_caffe_field;

// A message to read from. One that is absent has no field, and reads as empty.
typedef struct {
  hd_context *cx;
  const hd_caffe_field *field;
} hd_caffe_message;

// ---- Files ----

hd_caffe_message hd_caffe_read_text(hd_context *cx, const hd_source *source);
// The same, and also a dictionary as Python, JSON or one line of YAML writes it.
hd_caffe_message hd_caffe_read_dictionary(hd_context *cx, const hd_source *source);
hd_caffe_message hd_caffe_read_binary(hd_context *cx, const ProtobufCMessageDescriptor *schema,
                                      hd_bytes bytes);

const char *hd_caffe_rule_name(hd_context *cx, const ProtobufCFieldDescriptor *rule);
// Refuses a value that the rule does not allow.
void hd_caffe_check_value(hd_context *cx, const hd_caffe_field *field, const ProtobufCFieldDescriptor *rule);
// Refuses a field that the schema lacks, has once only, or gives another type.
void hd_caffe_check(hd_caffe_message message, const ProtobufCMessageDescriptor *schema);

// ---- Fields. One of the wrong kind is an error. ----

// The next field called `name` from place *at on, which moves past it. NULL after the last.
const hd_caffe_field *hd_caffe_next(hd_caffe_message message, const char *name, int *at);
#define HD_CAFFE_EACH(each, message, name)                                                                   \
  for (int each##_at = 0, each##_once = 1; each##_once; each##_once = 0)                                     \
    for (const hd_caffe_field *(each) = hd_caffe_next(message, name, &each##_at); each;                      \
         (each) = hd_caffe_next(message, name, &each##_at))

// The first, or NULL.
const hd_caffe_field *hd_caffe_find(hd_caffe_message message, const char *name);
int hd_caffe_count(hd_caffe_message message, const char *name);

hd_caffe_message hd_caffe_as_message(hd_context *cx, const hd_caffe_field *field);
int64_t hd_caffe_as_integer(hd_context *cx, const hd_caffe_field *field); // within 32 bits
double hd_caffe_as_real(hd_context *cx, const hd_caffe_field *field);
const char *hd_caffe_as_text(hd_context *cx, const hd_caffe_field *field); // of a word or a string

hd_caffe_message hd_caffe_part(hd_caffe_message message, const char *name);
int64_t hd_caffe_integer(hd_caffe_message message, const char *name, int64_t fallback);
// An integer that must be there unless `fallback` is positive, and must be positive.
int64_t hd_caffe_positive(hd_caffe_message message, const char *name, int64_t fallback);
double hd_caffe_real(hd_caffe_message message, const char *name, double fallback);
const char *hd_caffe_text(hd_caffe_message message, const char *name, const char *fallback);
// Whether the field is there, and is this word or string.
bool hd_caffe_is(hd_caffe_message message, const char *name, const char *text);
// All values of a field that has one for each axis.
hd_shape hd_caffe_list(hd_caffe_message message, const char *name);

#endif
