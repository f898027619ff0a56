// How calls wait for each other at a model, and what stops them.
#include "native.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { WAIT_US = 50000 };

// Only a thread with the GIL touches this, or a forked child that has no other yet.
static unsigned forks;
// Of a thread that heddle._interrupt has started: a byte that turns 1 once nobody waits for the thread.
static _Thread_local const volatile char *own_stop_flag;

static void count_fork(void) {
  forks++;
}

void watch_forks(void) {
  pthread_atfork(NULL, NULL, count_fork);
}

PyObject *stop_when(PyObject *module, PyObject *flag) {
  (void)module;
  if (!PyByteArray_Check(flag) || !PyByteArray_Size(flag)) return PyErr_Format(PyExc_TypeError, "no flag");
  own_stop_flag = PyByteArray_AsString(flag);
  Py_RETURN_NONE;
}

static bool is_abandoned(const model_object *self) {
  return self->stop_flag && *self->stop_flag;
}

// Only the main thread handles signals. It is also the only one that can ask for the GIL with no risk of
// being ended, as others are once Python is shutting down.
bool model_should_stop(void *state) {
  model_object *self = state;
  if (!self->is_interrupted && syscall(SYS_gettid) == getpid()) {
    PyGILState_STATE gil = PyGILState_Ensure();
    self->is_interrupted = PyErr_CheckSignals() != 0;
    PyGILState_Release(gil);
  }
  return self->is_interrupted || is_abandoned(self);
}

// A lock that was held at a fork stays held, so the child starts with a new one. The library knows whether
// the model itself is fit for use.
static bool have_lock(model_object *self) {
  if (self->lock && self->forks == forks) return true;
  PyThread_type_lock lock = PyThread_allocate_lock();
  if (!lock) return PyErr_NoMemory();
  self->lock = lock;
  self->forks = forks;
  self->owner = 0;
  self->stop_flag = NULL;
  return true;
}

bool model_lock(model_object *self) {
  if (!have_lock(self)) return false;
  unsigned long thread_id = PyThread_get_thread_ident();
  for (bool is_taken = PyThread_acquire_lock(self->lock, NOWAIT_LOCK); !is_taken;) {
    if (self->owner == thread_id) return refuse(HD_INVALID, "the model is in a call on this thread already");
    if (PyErr_CheckSignals()) return false;
    PyThreadState *thread = PyEval_SaveThread();
    is_taken = PyThread_acquire_lock_timed(self->lock, WAIT_US, 0) == PY_LOCK_ACQUIRED;
    PyEval_RestoreThread(thread);
  }
  self->owner = thread_id;
  self->stop_flag = own_stop_flag;
  self->is_interrupted = false;
  return true;
}

void model_leave(model_object *self) {
  for (; self->dropped_count; self->dropped_count--)
    if (self->model) hd_session_destroy(self->dropped[self->dropped_count - 1]);
  if (self->is_closed) {
    hd_model_destroy(self->model);
    self->model = NULL;
  }
  self->owner = 0;
  self->stop_flag = NULL;
  PyThread_release_lock(self->lock);
}

// With no memory for the list, the session lasts as long as the model.
void model_drop_session(model_object *self, hd_session *session) {
  hd_session **longer = PyMem_Realloc(self->dropped, (self->dropped_count + 1) * sizeof(hd_session *));
  if (!longer) return;
  self->dropped = longer;
  longer[self->dropped_count++] = session;
  if (self->forks == forks && PyThread_acquire_lock(self->lock, NOWAIT_LOCK)) model_leave(self);
}

bool model_enter(model_object *self) {
  if (!model_lock(self)) return false;
  if (self->model) return true;
  model_leave(self);
  return refuse(HD_INVALID, "the model is closed");
}

// It does not wait for a call that was interrupted, which closes the model when it ends.
PyObject *model_close(PyObject *object, PyObject *none) {
  (void)none;
  model_object *self = (model_object *)object;
  if (!have_lock(self)) return NULL;
  bool waits = !is_abandoned(self) && self->owner != PyThread_get_thread_ident();
  if (waits && !model_lock(self)) return NULL;
  self->is_closed = true;
  if (waits) model_leave(self);
  Py_RETURN_NONE;
}
