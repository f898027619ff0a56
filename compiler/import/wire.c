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

// Passes over a field's value. Gives its contents if it is length-delimited, else no data.
static hd_bytes take_value(reader *in, uint64_t wire_type) {
  switch (wire_type) {
  case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED: return take_bytes(in, take_varint(in));
  case PROTOBUF_C_WIRE_TYPE_VARINT: take_varint(in); break;
  case PROTOBUF_C_WIRE_TYPE_64BIT: take_bytes(in, 8); break;
  case PROTOBUF_C_WIRE_TYPE_32BIT: take_bytes(in, 4); break;
  default: fail_damaged(in->cx, in->what);
  }
  return (hd_bytes){0};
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
  reader in = {cx, what, message};
  hd_byte_runs kept = {0};
  const uint8_t *kept_from = message.data;
  while (in.left.size) {
    const uint8_t *field = in.left.data;
    uint64_t key = take_varint(&in);
    if (key >> 3 == 0) fail_damaged(cx, what);
    hd_bytes contents = take_value(&in, key & 7);
    if (key >> 3 != set_aside || !contents.data) continue;
    HD_PUSH(cx, *out_runs, contents);
    if (field != kept_from) HD_PUSH(cx, kept, (hd_bytes){kept_from, (size_t)(field - kept_from)});
    kept_from = in.left.data;
  }
  if (in.left.data != kept_from) HD_PUSH(cx, kept, (hd_bytes){kept_from, (size_t)(in.left.data - kept_from)});

  hd_bytes rest = join(cx, &kept);
  ProtobufCAllocator allocator = {arena_allocate, arena_keep, cx};
  void *unpacked = protobuf_c_message_unpack(descriptor, &allocator, rest.size, rest.data);
  if (!unpacked) fail_damaged(cx, what);
  return unpacked;
}
