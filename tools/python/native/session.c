// The type Session. Its calls take its model's lock.
#include "native.h"

static PyObject *session_type;

bool session_enter(session_object *self) {
  if (!model_enter(self->owner)) return false;
  if (self->session) return true;
  model_leave(self->owner);
  return refuse(HD_INVALID, "the session is closed");
}

// Passes on the result of a call that has entered.
static PyObject *leave(session_object *self, PyObject *result) {
  model_leave(self->owner);
  return result;
}

static PyObject *none_unless(hd_status status) {
  return succeeded(status) ? Py_NewRef(Py_None) : NULL;
}

PyObject *model_session(PyObject *object, PyObject *none) {
  (void)none;
  session_object *self = (session_object *)PyType_GenericAlloc((PyTypeObject *)session_type, 0);
  if (!self) return NULL;
  self->owner = (model_object *)Py_NewRef(object);
  bool ok = model_enter(self->owner);
  if (ok) {
    ok = succeeded(hd_model_session(self->owner->model, &self->session));
    model_leave(self->owner);
  }
  if (!ok) Py_CLEAR(self);
  return (PyObject *)self;
}

static PyObject *session_close(PyObject *object, PyObject *none) {
  (void)none;
  session_object *self = (session_object *)object;
  if (!model_lock(self->owner)) return NULL;
  if (self->owner->model) hd_session_destroy(self->session);
  self->session = NULL;
  return leave(self, Py_NewRef(Py_None));
}

static void session_dealloc(PyObject *object) {
  session_object *self = (session_object *)object;
  PyObject *type = (PyObject *)Py_TYPE(object);
  if (self->session) model_drop_session(self->owner, self->session);
  Py_XDECREF((PyObject *)self->owner);
  PyObject_Free(self);
  Py_DECREF(type);
}

static PyObject *session_length(PyObject *object, PyObject *none) {
  (void)none;
  session_object *self = (session_object *)object;
  return session_enter(self) ? leave(self, PyLong_FromLongLong(hd_session_length(self->session))) : NULL;
}

static hd_status wait_without_gil(hd_session *session) {
  PyThreadState *thread = PyEval_SaveThread();
  hd_status status = hd_session_wait(session);
  PyEval_RestoreThread(thread);
  return status;
}

static PyObject *session_wait(PyObject *object, PyObject *none) {
  (void)none;
  session_object *self = (session_object *)object;
  return session_enter(self) ? leave(self, none_unless(wait_without_gil(self->session))) : NULL;
}

static PyObject *session_reset(PyObject *object, PyObject *none) {
  (void)none;
  session_object *self = (session_object *)object;
  if (!session_enter(self)) return NULL;
  hd_session_reset(self->session);
  return leave(self, Py_NewRef(Py_None));
}

static PyObject *session_cut(PyObject *object, PyObject *arguments) {
  session_object *self = (session_object *)object;
  int index;
  long long length;
  if (!PyArg_ParseTuple(arguments, "iL", &index, &length) || !session_enter(self)) return NULL;
  return leave(self, none_unless(hd_session_cut(self->session, index, length)));
}

// Exactly one of the state and `object` is written.
static bool transfer(hd_session *session, int index, PyObject *object, bool is_reading) {
  loans loan = {0};
  const hd_tensor_info *info = hd_session_state(session, index);
  bool ok = loans_reserve(&loan, 1) &&
            loans_take(&loan, 0, object, is_reading, info ? info->name : "a state") &&
            (*loan.gpus == ON_HOST || refuse(HD_INVALID, "a state is written from host memory"));
  if (ok) {
    PyThreadState *thread = PyEval_SaveThread();
    hd_status status =
        is_reading
            ? hd_session_read(session, index, (hd_buffer){(void *)loan.tensors->data, loan.tensors->size})
            : hd_session_write(session, index, loan.tensors);
    PyEval_RestoreThread(thread);
    ok = succeeded(status);
  }
  loans_return(&loan);
  return ok;
}

static PyObject *read_entered(hd_session *session, int index, PyObject *allocate) {
  if (!succeeded(wait_without_gil(session))) return NULL; // the shape is not sure before that
  const hd_tensor_info *info = hd_session_state(session, index);
  if (!info) return PyErr_Format(PyExc_IndexError, "there is no state %d", index);
  PyObject *room = PyObject_CallFunction(allocate, "(O&)", shape_object, &info->shape);
  bool ok = room && transfer(session, index, room, true);
  Py_XDECREF(room);
  return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *session_read(PyObject *object, PyObject *arguments) {
  session_object *self = (session_object *)object;
  int index;
  PyObject *allocate;
  if (!PyArg_ParseTuple(arguments, "iO", &index, &allocate) || !session_enter(self)) return NULL;
  return leave(self, read_entered(self->session, index, allocate));
}

static PyObject *session_write(PyObject *object, PyObject *arguments) {
  session_object *self = (session_object *)object;
  int index;
  PyObject *values;
  if (!PyArg_ParseTuple(arguments, "iO", &index, &values) || !session_enter(self)) return NULL;
  return leave(self, transfer(self->session, index, values, false) ? Py_NewRef(Py_None) : NULL);
}

bool add_session_type(PyObject *module) {
  static PyMethodDef methods[] = {
      {"run", (PyCFunction)(void (*)(void))session_run, METH_FASTCALL, NULL},
      {"wait", session_wait, METH_NOARGS, NULL},
      {"length", session_length, METH_NOARGS, NULL},
      {"reset", session_reset, METH_NOARGS, NULL},
      {"cut", session_cut, METH_VARARGS, NULL},
      {"read", session_read, METH_VARARGS, NULL},
      {"write", session_write, METH_VARARGS, NULL},
      {"close", session_close, METH_NOARGS, NULL},
      {0},
  };
  static PyType_Slot slots[] = {{Py_tp_dealloc, session_dealloc}, {Py_tp_methods, methods}, {0}};
  static PyType_Spec spec = {"heddle._native.Session", sizeof(session_object), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  session_type = PyType_FromSpec(&spec);
  return session_type && !PyModule_AddObjectRef(module, "Session", session_type);
}
