#include "compiler/import/caffe/message.h"

#include "compiler/base/text.h"

#include <math.h>
#include <string.h>

// ---- Fields ----

const hd_caffe_field *hd_caffe_next(hd_caffe_message message, const char *name, int *at) {
  while (message.field && *at < message.field->fields.count) {
    const hd_caffe_field *field = message.field->fields.items[(*at)++];
    if (!strcmp(field->name, name)) return field;
  }
  return NULL;
}

const hd_caffe_field *hd_caffe_find(hd_caffe_message message, const char *name) {
  return hd_caffe_next(message, name, &(int){0});
}

int hd_caffe_count(hd_caffe_message message, const char *name) {
  int count = 0;
  HD_CAFFE_EACH (field, message, name) count++;
  return count;
}

static _Noreturn void refuse_value(hd_context *cx, const hd_caffe_field *field, const char *wanted) {
  hd_raise_at(cx, field->where, "'%s' must be %s", field->name, wanted);
}

hd_caffe_message hd_caffe_as_message(hd_context *cx, const hd_caffe_field *field) {
  if (field && field->kind != HD_CAFFE_MESSAGE) refuse_value(cx, field, "a block in braces");
  return (hd_caffe_message){cx, field};
}

int64_t hd_caffe_as_integer(hd_context *cx, const hd_caffe_field *field) {
  if (field->kind != HD_CAFFE_WHOLE) refuse_value(cx, field, "a whole number");
  if (fabs(field->number) > INT32_MAX) refuse_value(cx, field, "under 2^31");
  return (int64_t)field->number;
}

double hd_caffe_as_real(hd_context *cx, const hd_caffe_field *field) {
  if (field->kind != HD_CAFFE_WHOLE && field->kind != HD_CAFFE_REAL) refuse_value(cx, field, "a number");
  return field->number;
}

const char *hd_caffe_as_text(hd_context *cx, const hd_caffe_field *field) {
  if (!field->text) refuse_value(cx, field, "a name");
  return field->text;
}

hd_caffe_message hd_caffe_part(hd_caffe_message message, const char *name) {
  return hd_caffe_as_message(message.cx, hd_caffe_find(message, name));
}

int64_t hd_caffe_integer(hd_caffe_message message, const char *name, int64_t fallback) {
  const hd_caffe_field *field = hd_caffe_find(message, name);
  return field ? hd_caffe_as_integer(message.cx, field) : fallback;
}

int64_t hd_caffe_positive(hd_caffe_message message, const char *name, int64_t fallback) {
  int64_t value = hd_caffe_integer(message, name, fallback);
  if (value > 0) return value;
  const hd_caffe_field *field = hd_caffe_find(message, name);
  if (field) refuse_value(message.cx, field, "positive");
  hd_raise(message.cx, HD_INVALID, "'%s' is missing", name);
}

double hd_caffe_real(hd_caffe_message message, const char *name, double fallback) {
  const hd_caffe_field *field = hd_caffe_find(message, name);
  return field ? (float)hd_caffe_as_real(message.cx, field) : fallback; // Caffe's settings are floats
}

const char *hd_caffe_text(hd_caffe_message message, const char *name, const char *fallback) {
  const hd_caffe_field *field = hd_caffe_find(message, name);
  return field ? hd_caffe_as_text(message.cx, field) : fallback;
}

bool hd_caffe_is(hd_caffe_message message, const char *name, const char *text) {
  return !strcmp(hd_caffe_text(message, name, ""), text);
}

hd_shape hd_caffe_list(hd_caffe_message message, const char *name) {
  hd_shape list = {0};
  HD_CAFFE_EACH (field, message, name)
    hd_shape_append(message.cx, &list, hd_caffe_as_integer(message.cx, field));
  return list;
}

// ---- Checking against a schema ----

const char *hd_caffe_rule_name(hd_context *cx, const ProtobufCFieldDescriptor *rule) {
  int last = (int)strlen(rule->name) - 1;
  return rule->name[last] == '_' ? hd_format(cx, "%.*s", last, rule->name) : rule->name;
}

static void check_word(hd_context *cx, const hd_caffe_field *field, const ProtobufCEnumDescriptor *words) {
  if (field->text && protobuf_c_enum_descriptor_get_value_by_name(words, field->text)) return;
  hd_text all = {.cx = cx};
  for (unsigned at = 0; at < words->n_values; at++) hd_text_item(&all, words->values[at].name);
  refuse_value(cx, field, hd_format(cx, "one of %s", hd_text_string(&all)));
}

void hd_caffe_check_value(hd_context *cx, const hd_caffe_field *field, const ProtobufCFieldDescriptor *rule) {
  if (rule->type == PROTOBUF_C_TYPE_MESSAGE) hd_caffe_check(hd_caffe_as_message(cx, field), rule->descriptor);
  if (rule->type == PROTOBUF_C_TYPE_ENUM) check_word(cx, field, rule->descriptor);
  if (rule->type == PROTOBUF_C_TYPE_UINT32 && hd_caffe_as_integer(cx, field) < 0)
    refuse_value(cx, field, "0 or more");
  if (rule->type == PROTOBUF_C_TYPE_BOOL &&
      (field->kind != HD_CAFFE_WHOLE || (field->number != 0 && field->number != 1)))
    refuse_value(cx, field, "true or false");
}

static const ProtobufCFieldDescriptor *find_rule(hd_caffe_message message, const hd_caffe_field *field,
                                                 const ProtobufCMessageDescriptor *schema) {
  const ProtobufCFieldDescriptor *end = schema->fields + schema->n_fields;
  for (const ProtobufCFieldDescriptor *rule = schema->fields; rule < end; rule++)
    if (!strcmp(hd_caffe_rule_name(message.cx, rule), field->name)) return rule;
  hd_text all = {.cx = message.cx};
  for (const ProtobufCFieldDescriptor *rule = schema->fields; rule < end; rule++)
    hd_text_item(&all, hd_caffe_rule_name(message.cx, rule));
  hd_raise_at(message.cx, field->where, "field '%s' is not supported; %s takes %s", field->name,
              message.field->name, hd_text_string(&all));
}

void hd_caffe_check(hd_caffe_message message, const ProtobufCMessageDescriptor *schema) {
  if (!message.field) return;
  HD_EACH (each, message.field->fields) {
    const hd_caffe_field *field = *each;
    const ProtobufCFieldDescriptor *rule = find_rule(message, field, schema);
    if (rule->label != PROTOBUF_C_LABEL_REPEATED && hd_caffe_find(message, field->name) != field)
      hd_raise_at(message.cx, field->where, "'%s' is given twice", field->name);
    hd_caffe_check_value(message.cx, field, rule);
  }
}
