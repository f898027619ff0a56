// Model.verify.
#include "native.h"

#include "heddle/inspect.h"

static PyObject *checks_object(const hd_verify_report *report,
                               const hd_check_result *(*get)(const hd_verify_report *, int)) {
  PyObject *checks = PyList_New(0);
  for (int i = 0; checks && get(report, i); i++) {
    const hd_check_result *c = get(report, i);
    if (!append(checks, Py_BuildValue("{sO& sO& ss sd sd sO& sO&}", "name", text_object, c->name, "layer",
                                      text_object, c->layer, "verdict", hd_verdict_name(c->verdict), "error",
                                      c->error, "drift", c->drift, "details", text_object, c->details,
                                      "shapes", text_object, c->shapes)))
      Py_CLEAR(checks);
  }
  return checks;
}

static PyObject *verify(model_object *self, const loans *inputs, const hd_verify_options *options) {
  if (!model_enter(self)) return NULL;
  hd_verify_report *r = NULL;
  PyThreadState *thread = PyEval_SaveThread();
  hd_status status = hd_model_verify(self->model, inputs->tensors, inputs->count, options, &r);
  PyEval_RestoreThread(thread);
  model_leave(self);
  if (!succeeded(status)) return NULL;
  PyObject *result =
      Py_BuildValue("(NO&O&NNN)", PyBool_FromLong(r->passed), text_object, r->layer, text_object,
                    r->conclusion, checks_object(r, hd_verify_report_kernel),
                    checks_object(r, hd_verify_report_output), checks_object(r, hd_verify_report_expected));
  hd_verify_report_destroy(r);
  return result;
}

PyObject *model_verify(PyObject *object, PyObject *arguments) {
  hd_verify_options options = {.struct_size = sizeof options};
  PyObject *input_tuple, *name_tuple, *expected_tuple, *result = NULL;
  int spans_range;
  if (!PyArg_ParseTuple(arguments, "OOOdO&p", &input_tuple, &name_tuple, &expected_tuple, &options.tolerance,
                        optional_bytes, &options.reproducer, &spans_range))
    return NULL;
  options.spans_range = spans_range;
  loans inputs = {0}, expected = {0};
  hd_named_tensor *named = NULL;
  const char **names = strings_from(name_tuple);
  if (names && loans_take_all(&inputs, input_tuple) && loans_take_all(&expected, expected_tuple)) {
    named = PyMem_Calloc((size_t)expected.count + 1, sizeof *named);
    for (int i = 0; named && i < expected.count && names[i]; i++)
      named[options.expected_count++] = (hd_named_tensor){names[i], expected.tensors[i]};
    options.expected = named;
    result = named ? verify((model_object *)object, &inputs, &options) : PyErr_NoMemory();
  }
  PyMem_Free(named);
  PyMem_Free(names);
  loans_return(&inputs);
  loans_return(&expected);
  return result;
}
