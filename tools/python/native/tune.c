// Model.tune.
#include "native.h"

#include <stdlib.h>

static bool report_progress(void *callback, const hd_tune_progress *p) {
  PyGILState_STATE state = PyGILState_Ensure();
  PyObject *answer = PyObject_CallFunction(callback, "({sO& sO& sO& si sd sd sd})", "phase", text_object,
                                           p->phase, "kernel", text_object, p->kernel, "event", text_object,
                                           p->event, "trials", p->trials, "default_ms", p->default_ms,
                                           "best_ms", p->best_ms, "seconds_left", p->seconds_left);
  if (!answer) PyErr_WriteUnraisable(callback);
  bool goes_on = answer == Py_True;
  Py_XDECREF(answer);
  PyGILState_Release(state);
  return goes_on;
}

static PyObject *report_object(const hd_tune_report *r) {
  PyObject *kernels = PyList_New(0);
  for (int i = 0; kernels && i < r->kernel_count; i++) {
    const hd_tune_kernel *k = hd_tune_report_kernel(r, i);
    if (!append(kernels,
                Py_BuildValue("{sO& sO& si si sd sd sN}", "label", text_object, k->label, "key", text_object,
                              k->key, "count", k->count, "trials", k->trials, "default_ms", k->default_ms,
                              "tuned_ms", k->tuned_ms, "is_tuned", PyBool_FromLong(k->is_tuned))))
      Py_CLEAR(kernels);
  }
  return Py_BuildValue("{sd sd sd si si si si si sN sN sN sN}", "default_ms", r->default_ms, "tuned_ms",
                       r->tuned_ms, "seconds", r->seconds, "trials", r->trials, "recalled", r->recalled,
                       "pruned", r->pruned, "wrong", r->wrong, "failed", r->failed, "is_confirmed",
                       PyBool_FromLong(r->is_confirmed), "is_exhausted", PyBool_FromLong(r->is_exhausted),
                       "was_stopped", PyBool_FromLong(r->was_stopped), "kernels", kernels);
}

PyObject *model_tune(PyObject *object, PyObject *arguments) {
  model_object *self = (model_object *)object;
  hd_tune_options options = {.struct_size = sizeof options, .progress = report_progress};
  PyObject *input_tuple, *worker_tuple, *result = NULL;
  int own_rules_only, spans_range;
  if (!PyArg_ParseTuple(arguments, "OdyiiippOO", &input_tuple, &options.budget_seconds, &options.output,
                        &options.shard, &options.shard_count, &options.jobs, &own_rules_only, &spans_range,
                        &worker_tuple, &options.progress_state))
    return NULL;
  const char **worker = strings_from(worker_tuple);
  options.own_rules_only = own_rules_only;
  options.spans_range = spans_range;
  options.worker = worker;
  loans inputs = {0};
  if (worker && loans_take_all(&inputs, input_tuple) && model_enter(self)) {
    hd_tune_report *report = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    hd_status status = hd_model_tune(self->model, inputs.tensors, inputs.count, &options, &report);
    PyEval_RestoreThread(thread);
    model_leave(self);
    if (succeeded(status)) result = report_object(report);
    free(report);
  }
  loans_return(&inputs);
  PyMem_Free(worker);
  return result;
}
