// Small values, to and from Python.
#include "native.h"

#include <string.h>

PyObject *text_object(void *text) {
  return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape") : Py_NewRef(Py_None);
}

PyObject *shape_object(void *shape) {
  const hd_shape *s = shape;
  PyObject *tuple = PyTuple_New(s->rank);
  for (int i = 0; tuple && i < s->rank; i++) {
    PyObject *extent = PyLong_FromLongLong(s->dims[i]);
    if (!extent || PyTuple_SetItem(tuple, i, extent)) Py_CLEAR(tuple);
  }
  return tuple;
}

bool extents_from(PyObject *object, hd_shape *out) {
  Py_ssize_t rank = PyTuple_Size(object);
  if (rank < 0) return false;
  if (rank > HD_MAX_RANK) return refuse(HD_UNSUPPORTED, "%zd axes are more than %d", rank, HD_MAX_RANK);
  out->rank = (int32_t)rank;
  for (int i = 0; i < rank; i++) {
    out->dims[i] = PyLong_AsLongLong(PyTuple_GetItem(object, i));
    if (PyErr_Occurred()) return false;
  }
  return true;
}

bool shape_from(PyObject *object, hd_shape *out) {
  if (!extents_from(object, out)) return false;
  for (int i = 0; i < out->rank; i++)
    if (out->dims[i] < 0) return refuse(HD_INVALID, "the shape %R has a negative extent", object);
  return true;
}

int optional_bytes(PyObject *object, void *out) {
  return object == Py_None || !PyBytes_AsStringAndSize(object, out, NULL);
}

const char **strings_from(PyObject *tuple) {
  Py_ssize_t count = PyTuple_Size(tuple);
  if (count < 0) return NULL;
  const char **strings = PyMem_Calloc((size_t)count + 1, sizeof *strings);
  if (!strings) PyErr_NoMemory();
  for (int i = 0; strings && i < count; i++) {
    char *string;
    if (PyBytes_AsStringAndSize(PyTuple_GetItem(tuple, i), &string, NULL)) {
      PyMem_Free(strings);
      return NULL;
    }
    strings[i] = string;
  }
  return strings;
}

bool append(PyObject *list, PyObject *item) {
  bool ok = item && !PyList_Append(list, item);
  Py_XDECREF(item);
  return ok;
}

PyObject *device_object(const hd_device_info *d) {
  return Py_BuildValue("{ss sO& sO& sO& sK si sN sO& sO& sO& sO&}", "api", hd_api_name(d->api), "id",
                       text_object, d->id, "name", text_object, d->name, "details", text_object, d->details,
                       "memory_bytes", (unsigned long long)d->memory_bytes, "units", d->units, "is_gpu",
                       PyBool_FromLong(d->is_gpu), "unavailable", text_object, d->unavailable, "features",
                       text_object, d->features, "uuid", text_object, d->uuid, "platform", text_object,
                       d->platform);
}
