// The readers of tensors.
#include "io/idx.h"
#include "io/npy.h"
#include "tests/fuzz/targets.h"

#include <stdlib.h>
#include <string.h>

// Without the NUL after it, so that reading one byte too many shows.
static io_bytes exact_bytes(hd_context *cx, fuzz_input input) {
  return (io_bytes){HD_COPY(cx, uint8_t, input.bytes, input.size), input.size};
}

static void free_array(void *array) {
  free(((io_array *)array)->data);
}

static io_array *empty_array(hd_context *cx) {
  io_array *array = HD_NEW(cx, io_array);
  hd_defer(cx, free_array, array);
  return array;
}

static void check_round_trip(hd_context *cx, const io_array *array) {
  io_error error = {"its contents differ"};
  io_bytes written;
  io_array *again = empty_array(cx);
  if (!io_npy_encode(array, &written, &error)) hd_raise(cx, HD_INTERNAL, "%s", error.message);
  hd_defer(cx, free, written.data);
  if (!io_npy_decode(written, again, &error) || again->type != array->type || again->size != array->size ||
      again->shape.rank != array->shape.rank || memcmp(again->data, array->data, array->size) != 0)
    hd_raise(cx, HD_INTERNAL, "an array does not read back: %s", error.message);
}

static void use_array(hd_context *cx, io_array *array, fuzz_input input) {
  io_error error;
  check_round_trip(cx, array);
  (void)io_array_convert(array, (hd_dtype)(input.size % HD_DTYPE_COUNT), &error); // it may well refuse
}

void fuzz_npy(hd_context *cx, fuzz_input input) {
  io_error error;
  io_array *array = empty_array(cx);
  if (!io_npy_decode(exact_bytes(cx, input), array, &error)) hd_raise(cx, HD_INVALID, "%s", error.message);
  use_array(cx, array, input);
}

void fuzz_idx(hd_context *cx, fuzz_input input) {
  io_error error;
  io_array *array = empty_array(cx);
  if (!io_idx_decode(exact_bytes(cx, input), (int64_t)input.size % 2, 1 + (int64_t)input.size / 2 % 2, array,
                     &error))
    hd_raise(cx, HD_INVALID, "%s", error.message);
  use_array(cx, array, input);
}
