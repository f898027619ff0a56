// Protocol buffers in the arena. protobuf-c copies every `bytes` field, so weights are taken out of a message
// before it is unpacked, and stay where they are in the file.
#ifndef HEDDLE_IMPORT_WIRE_H
#define HEDDLE_IMPORT_WIRE_H

#include "compiler/base/context.h"

#include <protobuf-c/protobuf-c.h>

typedef struct {
  const uint8_t *data;
  size_t size;
} hd_bytes;

typedef HD_VECTOR(hd_bytes) hd_byte_runs;

// A field's value: a varint's number, or the bytes of any other type.
typedef struct {
  ProtobufCWireType type;
  uint64_t number;
  hd_bytes bytes;
} hd_wire_value;

// These read from the front of *left, and move past what they read. `what` names the message in errors.
hd_wire_value hd_wire_take_field(hd_context *cx, const char *what, hd_bytes *left, uint32_t *out_number);
// A member of a packed list.
hd_wire_value hd_wire_take_value(hd_context *cx, const char *what, hd_bytes *left, ProtobufCWireType type);

// Unpacks all of a message but its length-delimited fields numbered `set_aside`, whose contents are added to
// `out_runs` without a copy. `what` names the message in errors.
void *hd_wire_unpack(hd_context *cx, const ProtobufCMessageDescriptor *descriptor, const char *what,
                     hd_bytes message, uint32_t set_aside, hd_byte_runs *out_runs);

#endif
