// Model.export.
#include "native.h"

#include "heddle/export.h"

#include <stdlib.h>

PyObject *model_export(PyObject *object, PyObject *arguments) {
  model_object *self = (model_object *)object;
  hd_export_options options = {.struct_size = sizeof options};
  PyObject *input_tuple, *result = NULL;
  int form, with_sample;
  if (!PyArg_ParseTuple(arguments, "Oiyzizp", &input_tuple, &options.set_count, &options.output,
                        &options.targets, &form, &options.name, &with_sample))
    return NULL;
  options.form = form;
  options.with_sample = with_sample;
  loans inputs = {0};
  if (loans_take_all(&inputs, input_tuple) && model_enter(self)) {
    hd_export_report *r = NULL;
    int input_count = inputs.count / (options.set_count > 1 ? options.set_count : 1);
    PyThreadState *thread = PyEval_SaveThread();
    hd_status status = hd_model_export(self->model, inputs.tensors, input_count, &options, &r);
    PyEval_RestoreThread(thread);
    if (succeeded(status) && warn_of(hd_model_notes(self->model)))
      result = Py_BuildValue("(iKKO&)", r->variant_count, (unsigned long long)r->bytes,
                             (unsigned long long)r->weight_bytes, text_object, r->targets);
    model_leave(self);
    free(r);
  }
  loans_return(&inputs);
  return result;
}
