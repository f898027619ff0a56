// The module, and its functions that need no model.
#include "native.h"

static PyObject *devices(PyObject *module, PyObject *none) {
  (void)module, (void)none;
  hd_device_list *list = NULL;
  PyThreadState *thread = PyEval_SaveThread();
  hd_status status = hd_device_list_create(&list);
  PyEval_RestoreThread(thread);
  PyObject *result = succeeded(status) ? PyList_New(0) : NULL;
  for (int i = 0; result && i < hd_device_list_count(list); i++)
    if (!append(result, device_object(hd_device_list_get(list, i)))) Py_CLEAR(result);
  hd_device_list_destroy(list);
  return result;
}

static PyObject *serve_tuner(PyObject *module, PyObject *none) {
  (void)module, (void)none;
  return succeeded(hd_tune_serve()) ? Py_NewRef(Py_None) : NULL;
}

PyMODINIT_FUNC PyInit__native(void) {
  static PyMethodDef functions[] = {{"devices", devices, METH_NOARGS, NULL},
                                    {"serve_tuner", serve_tuner, METH_NOARGS, NULL},
                                    {"stop_when", stop_when, METH_O, NULL},
                                    {0}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "heddle._native", .m_size = -1,
                                   .m_methods = functions};
  watch_forks();
  PyObject *module = PyModule_Create(&definition);
  if (module && (!add_errors(module) || !add_model_type(module) || !add_session_type(module) ||
                 PyModule_AddStringConstant(module, "version", hd_version())))
    Py_CLEAR(module);
  return module;
}
