// What the files of the extension heddle._native share. heddle/_native.pyi gives its interface.
#ifndef HEDDLE_PYTHON_NATIVE_H
#define HEDDLE_PYTHON_NATIVE_H

#define Py_LIMITED_API 0x030B0000 // one binary serves Python 3.11 and later
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "heddle/heddle.h"

#include <stdatomic.h>

// ---- errors.c ----

bool add_errors(PyObject *module);
// True for success. Else raises the status as an exception, unless a signal's handler has raised one. Frees
// it.
bool succeeded(hd_status status);
// Raises the exception of `code`, with a format of PyErr_Format's. Gives false.
bool refuse(hd_code code, const char *format, ...);
// Gives each line as a warning. False if warnings are errors.
bool warn_of(const char *lines);

// ---- convert.c ----

// Converters for "O&". Text from a model need not be UTF-8, and NULL is None.
PyObject *text_object(void *text);
PyObject *shape_object(void *shape);
// These take a tuple of integers, and the second refuses one that is negative.
bool extents_from(PyObject *object, hd_shape *out);
bool shape_from(PyObject *object, hd_shape *out);
// A converter for "O&" that takes bytes, or None to leave the `const char *` at `out` as it is.
int optional_bytes(PyObject *object, void *out);
// The elements of a tuple of bytes, and then NULL. They live as long as it does. Free with PyMem_Free.
const char **strings_from(PyObject *tuple);
// Appends `item`, which may be NULL after an error, and gives up the reference to it.
bool append(PyObject *list, PyObject *item);
PyObject *device_object(const hd_device_info *device);

// ---- loans.c ----

// Tensors whose memory belongs to Python objects.
typedef struct {
  int count;
  hd_tensor *tensors;
  Py_buffer *views;
  int *gpus; // the index of the CUDA device that holds each, or ON_HOST
} loans;

enum { ON_HOST = -1 };

bool loans_reserve(loans *out, Py_ssize_t count);
// `object` has the buffer protocol, or is a DLPack capsule, which must outlive the loan, or is a tuple
// (bytes or None, type, shape). `name` is for errors.
bool loans_take(loans *into, int index, PyObject *object, bool to_write, const char *name);
// Reserves and takes the elements of a tuple, all of which must be in host memory.
bool loans_take_all(loans *out, PyObject *tuple);
// Tolerates one that is all zero.
void loans_return(loans *all);

// ---- model.c ----

typedef struct {
  PyObject base;
  hd_model *model; // NULL once closed
  bool is_closed;  // or to be closed when the current call ends
  bool has_queued; // runs, since it last waited
  PyThread_type_lock lock;
  unsigned forks;       // how many there had been when the lock was made
  hd_session **dropped; // by Python during a call, to be destroyed when it ends
  size_t dropped_count;
  // Of the call that has the lock:
  unsigned long owner;            // its thread
  const volatile char *stop_flag; // see stop_when; may be NULL
  atomic_bool is_interrupted;     // a signal's handler has raised an exception
} model_object;

bool add_model_type(PyObject *module);

// ---- session.c ----

typedef struct {
  PyObject base;
  model_object *owner;
  hd_session *session; // NULL once closed. Closing the model destroys it too.
} session_object;

bool add_session_type(PyObject *module);
// As model_enter, and false if the session is closed.
bool session_enter(session_object *self);
PyObject *model_session(PyObject *object, PyObject *none);

// ---- lock.c ----

void watch_forks(void);
// This thread's calls stop once the first byte of `flag`, a bytearray that outlives them, is set.
PyObject *stop_when(PyObject *module, PyObject *flag);
// For hd_model_options. It is called without the GIL.
bool model_should_stop(void *state);
// Waits for other threads to finish with the model. False if a signal's handler raises meanwhile.
bool model_lock(model_object *self);
// The same, and false if it is closed.
bool model_enter(model_object *self);
void model_leave(model_object *self);
// Destroys a session now if the model is free, and else when the call that has it ends. It never waits.
void model_drop_session(model_object *self, hd_session *session);
PyObject *model_close(PyObject *object, PyObject *none);

// ---- The model's other methods, each in the file of its name ----

PyObject *model_run(PyObject *object, PyObject *const *arguments, Py_ssize_t count);
PyObject *session_run(PyObject *object, PyObject *const *arguments, Py_ssize_t count); // in run.c
PyObject *model_wait(PyObject *object, PyObject *none);
PyObject *model_tune(PyObject *object, PyObject *arguments);
PyObject *model_export(PyObject *object, PyObject *arguments);
PyObject *model_verify(PyObject *object, PyObject *arguments);

#endif
