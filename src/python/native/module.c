#include "native.h"

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "kjit._native",
                                        .m_size = -1};

#define TYPE_FORMAT(...) "(iss)"
#define TYPE_ROW(constant, wire, numpy, ...) , KJIT_##constant, wire, numpy

PyMODINIT_FUNC PyInit__native(void); /* NOLINT(readability-identifier-naming) */
PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition);
    PyObject *types = Py_BuildValue(KJIT_TYPE_MAP(TYPE_FORMAT) KJIT_TYPE_MAP(TYPE_ROW));
    if (!module || !memory_init() || PyModule_AddObjectRef(module, "TYPES", types) < 0 ||
        PyModule_AddStringConstant(module, "VERSION", kjit_version()) < 0 ||
        PyModule_AddFunctions(module, client_methods) < 0 ||
        PyModule_AddFunctions(module, memory_methods) < 0 ||
        PyModule_AddFunctions(module, job_methods) < 0 ||
        PyModule_AddFunctions(module, values_methods) < 0 ||
        PyModule_AddFunctions(module, dlpack_methods) < 0)
        Py_CLEAR(module);
    Py_XDECREF(types);
    return module;
}
