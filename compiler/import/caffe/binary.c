// The binary form of protocol buffers, as in a .caffemodel file. protobuf-c's own reader would copy the
// weights, and refuse a fork's file for a field that it numbers differently, so only its descriptors are
// used.
#include "compiler/import/caffe/message.h"

#include "caffe.pb-c.h"

#include <string.h>

typedef ProtobufCFieldDescriptor field_rule;

static void read_fields(hd_context *cx, hd_caffe_field *message, const ProtobufCMessageDescriptor *schema,
                        hd_bytes bytes);

static hd_caffe_field *add_field(hd_context *cx, hd_caffe_field *message, hd_caffe_kind kind,
                                 const char *name) {
  hd_caffe_field *field = HD_NEW(cx, hd_caffe_field);
  *field = (hd_caffe_field){.kind = kind, .name = name};
  HD_PUSH(cx, message->fields, field);
  return field;
}

static ProtobufCWireType wire_type_of(const field_rule *rule) {
  if (rule->type == PROTOBUF_C_TYPE_FLOAT) return PROTOBUF_C_WIRE_TYPE_32BIT;
  if (rule->type == PROTOBUF_C_TYPE_DOUBLE) return PROTOBUF_C_WIRE_TYPE_64BIT;
  bool has_length = rule->type == PROTOBUF_C_TYPE_STRING || rule->type == PROTOBUF_C_TYPE_BYTES ||
                    rule->type == PROTOBUF_C_TYPE_MESSAGE;
  return has_length ? PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED : PROTOBUF_C_WIRE_TYPE_VARINT;
}

static double real_value(hd_wire_value value) {
  float single;
  double wide;
  if (value.bytes.size == sizeof single) return *(float *)memcpy(&single, value.bytes.data, sizeof single);
  return *(double *)memcpy(&wide, value.bytes.data, sizeof wide);
}

static void add_word(hd_context *cx, hd_caffe_field *message, const field_rule *rule, int number) {
  const ProtobufCEnumValue *word = protobuf_c_enum_descriptor_get_value(rule->descriptor, number);
  add_field(cx, message, HD_CAFFE_WORD, rule->name)->text = word ? word->name : hd_format(cx, "#%d", number);
}

static void add_value(hd_context *cx, hd_caffe_field *message, const field_rule *rule, bool is_weight,
                      hd_wire_value value) {
  if (is_weight) {
    HD_PUSH(cx, message->weights, (float)real_value(value));
  } else if (rule->type == PROTOBUF_C_TYPE_MESSAGE) {
    read_fields(cx, add_field(cx, message, HD_CAFFE_MESSAGE, rule->name), rule->descriptor, value.bytes);
  } else if (rule->type == PROTOBUF_C_TYPE_STRING) {
    char *text = memcpy(HD_ARRAY(cx, char, value.bytes.size + 1), value.bytes.data, value.bytes.size);
    add_field(cx, message, HD_CAFFE_STRING, rule->name)->text = text;
  } else if (rule->type == PROTOBUF_C_TYPE_BYTES) {
    add_field(cx, message, HD_CAFFE_OPAQUE, rule->name);
  } else if (rule->type == PROTOBUF_C_TYPE_ENUM) {
    add_word(cx, message, rule, (int)value.number);
  } else if (rule->type == PROTOBUF_C_TYPE_FLOAT) {
    add_field(cx, message, HD_CAFFE_REAL, hd_caffe_rule_name(cx, rule))->number = real_value(value);
  } else {
    add_field(cx, message, HD_CAFFE_WHOLE, rule->name)->number = (double)(int64_t)value.number;
  }
}

// The usual form of weights, one run of floats, stays where it is.
static void add_packed(hd_context *cx, hd_caffe_field *message, const field_rule *rule, bool is_weight,
                       hd_bytes run) {
  size_t count = run.size / sizeof(float);
  if (is_weight && rule->type == PROTOBUF_C_TYPE_FLOAT && !message->weights.count && count <= INT32_MAX &&
      run.size % sizeof(float) == 0) {
    message->weights.items = (void *)run.data;
    message->weights.count = message->weights.capacity = (int)count;
    return;
  }
  while (run.size)
    add_value(cx, message, rule, is_weight, hd_wire_take_value(cx, rule->name, &run, wire_type_of(rule)));
}

static void read_fields(hd_context *cx, hd_caffe_field *message, const ProtobufCMessageDescriptor *schema,
                        hd_bytes bytes) {
  bool is_blob = schema == &hd__caffe__blob__descriptor;
  while (bytes.size) {
    uint32_t number;
    hd_wire_value value = hd_wire_take_field(cx, message->name, &bytes, &number);
    const field_rule *rule = protobuf_c_message_descriptor_get_field(schema, number);
    bool is_weight = is_blob && rule && rule->label == PROTOBUF_C_LABEL_REPEATED;
    if (rule && value.type == wire_type_of(rule))
      add_value(cx, message, rule, is_weight, value);
    else if (rule && rule->label == PROTOBUF_C_LABEL_REPEATED &&
             value.type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
      add_packed(cx, message, rule, is_weight, value.bytes);
    else if (!is_blob) // which may hold a gradient for each weight
      add_field(cx, message, HD_CAFFE_OPAQUE, hd_format(cx, "#%u", number));
  }
}

hd_caffe_message hd_caffe_read_binary(hd_context *cx, const ProtobufCMessageDescriptor *schema,
                                      hd_bytes bytes) {
  hd_caffe_field *root = HD_NEW(cx, hd_caffe_field);
  root->name = "net";
  read_fields(cx, root, schema, bytes);
  return (hd_caffe_message){cx, root};
}
