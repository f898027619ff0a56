// The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
#include "compiler/import/weights/npy_header.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FAIL(head, ...) (snprintf((head)->fault, sizeof(head)->fault, __VA_ARGS__), false)

static const char *const type_codes[HD_DTYPE_COUNT] = {
    [HD_F16] = "f2", [HD_F32] = "f4", [HD_F64] = "f8", [HD_I8] = "i1",  [HD_I16] = "i2", [HD_I32] = "i4",
    [HD_I64] = "i8", [HD_U8] = "u1",  [HD_U16] = "u2", [HD_U32] = "u4", [HD_U64] = "u8", [HD_BOOL] = "b1",
};

const char *hd_npy_type_code(hd_dtype type) {
  return type_codes[type];
}

// What follows `'key':`, or "".
static const char *find_value(const char *text, const char *key) {
  const char *at = strstr(text, key);
  if (!at) return "";
  at += strlen(key);
  at += strspn(at, "'\" ");
  return *at == ':' ? at + 1 + strspn(at + 1, " ") : "";
}

static bool parse_type(const char *value, hd_npy_header *head) {
  if (*value == '[') return FAIL(head, "it holds records, not numbers");
  if (*value != '\'' && *value != '"') return FAIL(head, "its .npy header has no type");
  const char *code = value + 1;
  head->big_endian = *code == '>';
  code += strspn(code, "<>|=");
  int length = (int)strcspn(code, "'\"");
  for (int type = 0; type < HD_DTYPE_COUNT; type++) {
    head->type = (hd_dtype)type;
    if (type_codes[type] && length == 2 && strncmp(code, type_codes[type], 2) == 0) return true;
  }
  return FAIL(head, "its NumPy type '%.*s' is not a bool, an integer or a real float of up to 64 bits",
              length, code);
}

static bool parse_shape(const char *at, hd_npy_header *head) {
  hd_shape *shape = &head->shape;
  if (*at++ != '(') return FAIL(head, "its .npy header has no shape");
  for (at += strspn(at, " "); isdigit((unsigned char)*at); at += strspn(at, "L, ")) {
    if (shape->rank == HD_MAX_RANK) return FAIL(head, "it has more than %d axes", HD_MAX_RANK);
    char *end = NULL;
    shape->dims[shape->rank++] = strtoll(at, &end, 10);
    at = end;
  }
  return *at == ')' || FAIL(head, "the shape in its .npy header is damaged");
}

static bool parse_literal(const uint8_t *data, size_t size, hd_npy_header *head) {
  char *text = strndup((const char *)data, size);
  if (!text) return FAIL(head, "out of memory");
  const char *order = find_value(text, "fortran_order");
  head->fortran_order = *order == 'T';
  bool ok = parse_type(find_value(text, "descr"), head) && parse_shape(find_value(text, "shape"), head) &&
            (*order == 'T' || *order == 'F' || FAIL(head, "its .npy header has no fortran_order"));
  free(text);
  return ok;
}

bool hd_npy_header_parse(const uint8_t *bytes, size_t size, hd_npy_header *out_header) {
  hd_npy_header *head = memset(out_header, 0, sizeof *out_header);
  uint32_t length = 0;
  if (size < HD_NPY_LENGTH_OFFSET + sizeof length) return FAIL(head, "its .npy header is truncated");
  if (memcmp(bytes, HD_NPY_MAGIC, strlen(HD_NPY_MAGIC)) != 0) return FAIL(head, "it is not in .npy format");
  int version = bytes[strlen(HD_NPY_MAGIC)];
  if (version < 1 || version > 3) return FAIL(head, "version %d of the .npy format is unknown", version);
  size_t start = HD_NPY_LENGTH_OFFSET + (version == 1 ? sizeof(uint16_t) : sizeof(uint32_t));
  memcpy(&length, bytes + HD_NPY_LENGTH_OFFSET, start - HD_NPY_LENGTH_OFFSET);
  if (length > size - start) return FAIL(head, "its .npy header is truncated");
  head->data_offset = start + length;
  return parse_literal(bytes + start, length, head);
}

size_t hd_npy_place_of_fortran(const hd_shape *shape, size_t place) {
  size_t result = 0;
  for (int axis = 0; axis < shape->rank; axis++) {
    size_t extent = (size_t)shape->dims[axis];
    result = result * extent + place % extent;
    place /= extent;
  }
  return result;
}
