// Statuses as exceptions, and notes as warnings.
#include "native.h"

#include <string.h>

static PyObject *exceptions[HD_INTERNAL + 1]; // that of HD_OK is the base of the others
static PyObject *warning;

// The class is heddle.NAME, so that it can be pickled. `second` may be NULL.
static PyObject *add_class(PyObject *module, const char *name, PyObject *first, PyObject *second) {
  PyObject *bases = PyTuple_Pack(second ? 2 : 1, first, second);
  PyObject *class = bases ? PyErr_NewException(name, bases, NULL) : NULL;
  Py_XDECREF(bases);
  if (class && PyModule_AddObjectRef(module, strchr(name, '.') + 1, class)) Py_CLEAR(class);
  return class;
}

bool add_errors(PyObject *module) {
  const struct {
    const char *name;
    PyObject *standard;
  } kinds[] = {
      [HD_INVALID] = {"heddle.InvalidError", PyExc_ValueError},
      [HD_UNSUPPORTED] = {"heddle.UnsupportedError", PyExc_NotImplementedError},
      [HD_UNAVAILABLE] = {"heddle.UnavailableError", PyExc_RuntimeError},
      [HD_IO] = {"heddle.FileError", PyExc_OSError},
      [HD_OUT_OF_MEMORY] = {"heddle.OutOfMemoryError", PyExc_MemoryError},
      [HD_DEVICE_FAILURE] = {"heddle.DeviceError", PyExc_RuntimeError},
      [HD_INTERNAL] = {"heddle.InternalError", PyExc_RuntimeError},
  };
  exceptions[HD_OK] = add_class(module, "heddle.Error", PyExc_Exception, NULL);
  if (!exceptions[HD_OK]) return false;
  for (int code = HD_OK + 1; code <= HD_INTERNAL; code++) {
    exceptions[code] = add_class(module, kinds[code].name, exceptions[HD_OK], kinds[code].standard);
    if (!exceptions[code]) return false;
  }
  warning = add_class(module, "heddle.Note", PyExc_UserWarning, NULL);
  return warning;
}

bool refuse(hd_code code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  PyErr_FormatV(exceptions[code <= HD_INTERNAL ? code : HD_OK], format, arguments);
  va_end(arguments);
  return false;
}

bool succeeded(hd_status status) {
  if (!status) return !PyErr_Occurred();
  if (!PyErr_Occurred()) refuse(hd_status_code(status), "%s", hd_status_message(status));
  hd_status_free(status);
  return false;
}

bool warn_of(const char *lines) {
  while (*lines) {
    size_t length = strcspn(lines, "\n");
    PyObject *line = PyUnicode_DecodeUTF8(lines, (Py_ssize_t)length, "replace");
    bool ok = line && !PyErr_WarnFormat(warning, 2, "%U", line);
    Py_XDECREF(line);
    if (!ok) return false;
    lines += length + (lines[length] == '\n');
  }
  return true;
}
