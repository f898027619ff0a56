// Borrows the memory of NumPy arrays and DLPack tensors, with no copy.
#include "native.h"

#include <string.h>

// The DLTensor with which a "dltensor" capsule begins.
typedef struct {
  void *data;
  int32_t device_type, device_id;
  int32_t rank;
  uint8_t kind, bits;
  uint16_t lanes;
  int64_t *shape, *strides; // in elements; no strides means dense
  uint64_t byte_offset;
} dlpack_tensor;

enum { DLPACK_CPU = 1, DLPACK_CUDA = 2, DLPACK_CUDA_HOST = 3, DLPACK_CUDA_MANAGED = 13 };
enum { SIGNED = 0, UNSIGNED = 1, FLOAT = 2, BFLOAT = 4, BOOLEAN = 6, UNKNOWN }; // DLPack's kinds

static bool type_from(int kind, Py_ssize_t bits, const char *name, hd_dtype *out) {
  static const int kinds[HD_DTYPE_COUNT] = {
      [HD_F32] = FLOAT,    [HD_F16] = FLOAT,    [HD_BF16] = BFLOAT,  [HD_F64] = FLOAT,   [HD_I8] = SIGNED,
      [HD_I16] = SIGNED,   [HD_I32] = SIGNED,   [HD_I64] = SIGNED,   [HD_U8] = UNSIGNED, [HD_U16] = UNSIGNED,
      [HD_U32] = UNSIGNED, [HD_U64] = UNSIGNED, [HD_BOOL] = BOOLEAN,
  };
  for (*out = 0; *out < HD_DTYPE_COUNT; ++*out)
    if (kinds[*out] == kind && (Py_ssize_t)hd_dtype_size(*out) * 8 == bits) return true;
  return refuse(HD_UNSUPPORTED, "%s has a type of element that Heddle lacks", name);
}

static bool set_rank(hd_tensor *tensor, int rank, const char *name) {
  tensor->shape.rank = rank;
  return rank <= HD_MAX_RANK || refuse(HD_UNSUPPORTED, "%s has more than %d axes", name, HD_MAX_RANK);
}

static int kind_of_format(const char *format) {
  format += *format == '@' || *format == '=' || *format == '<';
  if (!format[0] || format[1]) return UNKNOWN;
  if (strchr("efd", *format)) return FLOAT;
  if (strchr("bhilq", *format)) return SIGNED;
  if (strchr("BHILQ", *format)) return UNSIGNED;
  return *format == '?' ? BOOLEAN : UNKNOWN;
}

static bool take_bytes(PyObject *object, int flags, Py_buffer *view, hd_tensor *out) {
  if (PyObject_GetBuffer(object, view, PyBUF_C_CONTIGUOUS | flags)) return false;
  out->data = view->buf;
  out->size = (size_t)view->len;
  return true;
}

static bool take_array(PyObject *object, int flags, Py_buffer *view, const char *name, hd_tensor *out) {
  if (!take_bytes(object, flags | PyBUF_FORMAT, view, out) || !set_rank(out, view->ndim, name)) return false;
  for (int i = 0; i < view->ndim; i++) out->shape.dims[i] = view->shape[i];
  return type_from(kind_of_format(view->format), view->itemsize * 8, name, &out->type);
}

static bool take_described(PyObject *tuple, int flags, Py_buffer *view, hd_tensor *out) {
  PyObject *bytes, *shape;
  int type;
  if (!PyArg_ParseTuple(tuple, "OiO", &bytes, &type, &shape) || !shape_from(shape, &out->shape)) return false;
  out->type = type;
  return bytes == Py_None || take_bytes(bytes, flags, view, out);
}

// The capsule is left unconsumed, so its own destructor tells the tensor's owner.
static bool take_capsule(PyObject *capsule, const char *name, hd_tensor *out, int *out_gpu) {
  const dlpack_tensor *t = PyCapsule_GetPointer(capsule, "dltensor");
  if (!t || !set_rank(out, t->rank, name)) return false;
  if (!type_from(t->lanes == 1 ? t->kind : UNKNOWN, t->bits, name, &out->type)) return false;
  if (t->device_type == DLPACK_CUDA || t->device_type == DLPACK_CUDA_MANAGED)
    *out_gpu = t->device_id;
  else if (t->device_type != DLPACK_CPU && t->device_type != DLPACK_CUDA_HOST)
    return refuse(HD_UNSUPPORTED, "%s is neither in host memory nor on a CUDA device", name);
  int64_t elements = 1;
  bool is_dense = true;
  for (int i = t->rank - 1; i >= 0; i--) {
    is_dense &= !t->strides || t->shape[i] == 1 || t->strides[i] == elements;
    out->shape.dims[i] = t->shape[i];
    elements *= t->shape[i];
  }
  if (elements && !is_dense)
    return refuse(HD_INVALID, "%s is not contiguous with its last axis fastest", name);
  out->data = t->data ? (char *)t->data + t->byte_offset : NULL;
  out->size = (size_t)elements * hd_dtype_size(out->type);
  return true;
}

bool loans_reserve(loans *out, Py_ssize_t count) {
  if (count < 0) return false;
  out->tensors =
      PyMem_Calloc((size_t)count + 1, sizeof *out->tensors + sizeof *out->views + sizeof *out->gpus);
  if (!out->tensors) return PyErr_NoMemory();
  out->count = (int)count;
  out->views = (Py_buffer *)(out->tensors + count);
  out->gpus = (int *)(out->views + count);
  return true;
}

bool loans_take(loans *into, int index, PyObject *object, bool to_write, const char *name) {
  hd_tensor *tensor = &into->tensors[index];
  int flags = to_write ? PyBUF_WRITABLE : 0;
  into->gpus[index] = ON_HOST;
  if (PyCapsule_CheckExact(object)) return take_capsule(object, name, tensor, &into->gpus[index]);
  if (PyTuple_Check(object)) return take_described(object, flags, &into->views[index], tensor);
  return take_array(object, flags, &into->views[index], name, tensor);
}

bool loans_take_all(loans *out, PyObject *tuple) {
  if (!loans_reserve(out, PyTuple_Size(tuple))) return false;
  for (int i = 0; i < out->count; i++) {
    if (!loans_take(out, i, PyTuple_GetItem(tuple, i), false, "a tensor")) return false;
    if (out->gpus[i] != ON_HOST) return refuse(HD_INVALID, "the tensors must be in host memory here");
  }
  return true;
}

void loans_return(loans *all) {
  for (int i = 0; i < all->count; i++)
    if (all->views[i].obj) PyBuffer_Release(&all->views[i]);
  PyMem_Free(all->tensors);
}
