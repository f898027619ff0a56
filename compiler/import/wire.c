#include "compiler/import/wire.h"

#include <string.h>

typedef struct {
  hd_context *cx;
  const char *what;
  hd_bytes left;
} reader;

static _Noreturn void fail_damaged(hd_context *cx, const char *what) {
  hd_raise(cx, HD_INVALID, "the file is damaged or in another format: its %s cannot be read", what);
}

static hd_bytes take_bytes(reader *in, uint64_t size) {
  if (size > in->left.size)
    hd_raise(in->cx, HD_INVALID, "the file is truncated or damaged: its %s lacks at least %llu bytes",
             in->what, (unsigned long long)(size - in->left.size));
  hd_bytes taken = {in->left.data, size};
  in->left = (hd_bytes){in->left.data + size, in->left.size - size};
  return taken;
}

static uint64_t take_varint(reader *in) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    uint8_t byte = *take_bytes(in, 1).data;
    value |= (uint64_t)(byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  fail_damaged(in->cx, in->what);
}

hd_wire_value hd_wire_take_value(hd_context *cx, const char *what, hd_bytes *left, ProtobufCWireType type) {
  reader in = {cx, what, *left};
  hd_wire_value value = {.type = type};
  switch (type) {
  case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED: value.bytes = take_bytes(&in, take_varint(&in)); break;
  case PROTOBUF_C_WIRE_TYPE_VARINT: value.number = take_varint(&in); break;
  case PROTOBUF_C_WIRE_TYPE_64BIT: value.bytes = take_bytes(&in, 8); break;
  case PROTOBUF_C_WIRE_TYPE_32BIT: value.bytes = take_bytes(&in, 4); break;
  default: fail_damaged(cx, what);
  }
  *left = in.left;
  return value;
}

hd_wire_value hd_wire_take_field(hd_context *cx, const char *what, hd_bytes *left, uint32_t *out_number) {
  uint64_t key = hd_wire_take_value(cx, what, left, PROTOBUF_C_WIRE_TYPE_VARINT).number;
  if (key >> 3 == 0 || key > UINT32_MAX) fail_damaged(cx, what);
  *out_number = (uint32_t)(key >> 3);
  return hd_wire_take_value(cx, what, left, (ProtobufCWireType)(key & 7));
}

static hd_bytes join(hd_context *cx, const hd_byte_runs *runs) {
  if (runs->count == 1) return runs->items[0];
  size_t size = 0;
  HD_EACH (run, *runs) size += run->size;
  uint8_t *joined = hd_alloc(cx, size, 1), *next = joined;
  HD_EACH (run, *runs) next = mempcpy(next, run->data, run->size);
  return (hd_bytes){joined, size};
}

static void *arena_allocate(void *cx, size_t size) {
  return hd_alloc(cx, size, 1);
}

static void arena_keep(void *cx, void *pointer) {
  (void)cx, (void)pointer;
}

void *hd_wire_unpack(hd_context *cx, const ProtobufCMessageDescriptor *descriptor, const char *what,
                     hd_bytes message, uint32_t set_aside, hd_byte_runs *out_runs) {
  hd_bytes left = message;
  hd_byte_runs kept = {0};
  const uint8_t *kept_from = message.data;
  while (left.size) {
    const uint8_t *field = left.data;
    uint32_t number;
    hd_wire_value value = hd_wire_take_field(cx, what, &left, &number);
    if (number != set_aside || value.type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED) continue;
    HD_PUSH(cx, *out_runs, value.bytes);
    if (field != kept_from) HD_PUSH(cx, kept, (hd_bytes){kept_from, (size_t)(field - kept_from)});
    kept_from = left.data;
  }
  if (left.data != kept_from) HD_PUSH(cx, kept, (hd_bytes){kept_from, (size_t)(left.data - kept_from)});

  hd_bytes rest = join(cx, &kept);
  ProtobufCAllocator allocator = {arena_allocate, arena_keep, cx};
  void *unpacked = protobuf_c_message_unpack(descriptor, &allocator, rest.size, rest.data);
  if (!unpacked) fail_damaged(cx, what);
  return unpacked;
}
