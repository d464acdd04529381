/* Sets the values that need no conversion: numbers, words, plain NumPy arrays, and the package's
 * own objects. */
#include "native.h"

/* From the package, as it is imported. */
static PyObject *array_type, *out_type, *type_codes;
static PyObject *dtype_name, *array_name, *argument_name;

static PyObject *recognize(PyObject *Py_UNUSED(module), PyObject *args) {
    if (!PyArg_ParseTuple(args, "OOO!", &array_type, &out_type, &PyDict_Type, &type_codes) ||
        !(dtype_name = PyUnicode_InternFromString("dtype")) ||
        !(array_name = PyUnicode_InternFromString("array")) ||
        !(argument_name = PyUnicode_InternFromString("_argument")))
        return NULL;
    Py_INCREF(args); /* which keeps its items for good */
    return Py_NewRef(Py_None);
}

static bool is_exactly(PyObject *object, PyObject *type) {
    return (PyObject *)Py_TYPE(object) == type;
}

static void set_integer(kjit_value *value, PyObject *number) {
    int overflow;
    long long narrow = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (!overflow) {
        kjit_set_int(value, narrow);
        return;
    }
    kjit_set_uint(value, PyLong_AsUnsignedLongLong(number));
    if (PyErr_Occurred()) { /* only a floating-point parameter will take it */
        PyErr_Clear();
        kjit_set_float(value, PyLong_AsDouble(number));
    }
}

static bool set_array(kjit_value *value, void (*set)(kjit_value *, kjit_array), PyObject *object,
                      Py_buffer *view) {
    PyObject *dtype = is_exactly(object, array_type) ? PyObject_GetAttr(object, dtype_name) : NULL;
    PyObject *code = dtype ? PyDict_GetItem(type_codes, dtype) : NULL;
    Py_XDECREF(dtype);
    kjit_array array;
    bool written = set != kjit_set_input;
    if (!code || !array_borrow(object, (kjit_type)PyLong_AsLong(code), written, view, &array)) {
        if (view->ndim <= KJIT_MAX_RANK) /* then converting it will help, or say why not */
            PyErr_Clear();
        return false;
    }
    view->readonly = !written;
    set(value, array);
    return true;
}

static void set_list(kjit_value *value, PyObject *doubles) {
    Py_buffer view;
    kjit_array array;
    if (array_borrow(doubles, KJIT_F64, false, &view, &array)) {
        kjit_set_list(value, array);
        PyBuffer_Release(&view);
    }
}

/* An object's `_argument` is JSON text, a struct's bytes, an array of doubles for a list, or a
 * tuple for a view of a buffer. */
static bool set_described(kjit_value *value, PyObject *object) {
    PyObject *form = PyObject_GetAttr(object, argument_name);
    const char *text;
    unsigned long long offset;
    kjit_array like = {0};
    if (!form) {
        PyErr_Clear();
        return false;
    }
    if (PyBytes_Check(form))
        kjit_set_input(
            value, kjit_vector(KJIT_UNTYPED, PyBytes_AsString(form), (uint64_t)PyBytes_Size(form)));
    else if (is_exactly(form, array_type))
        set_list(value, form);
    else if (PyUnicode_Check(form) && PyArg_Parse(form, "s", &text))
        kjit_set_json(value, text);
    else if (PyArg_ParseTuple(form, "iO&sK", &like.type, shape_convert, &like, &text, &offset))
        kjit_set_view(value, text, offset, like);
    Py_DECREF(form);
    return !PyErr_Occurred();
}

static bool set_output(kjit_value *value, PyObject *marked, Py_buffer *view) {
    PyObject *array = PyObject_GetAttr(marked, array_name);
    bool set = array && set_array(value, kjit_set_output, array, view);
    Py_XDECREF(array);
    return set;
}

static bool set_value(kjit_value *value, PyObject *object, bool written, Py_buffer *view) {
    const char *text;
    if (is_exactly(object, array_type))
        return set_array(value, written ? kjit_set_inout : kjit_set_input, object, view);
    if (is_exactly(object, out_type))
        return set_output(value, object, view);
    if (PyBool_Check(object))
        kjit_set_bool(value, object == Py_True);
    else if (PyLong_Check(object))
        set_integer(value, object);
    else if (PyFloat_Check(object))
        kjit_set_float(value, PyFloat_AsDouble(object));
    else if (!PyUnicode_Check(object))
        return set_described(value, object);
    else if (PyArg_Parse(object, "s", &text))
        kjit_set_text(value, text);
    return !PyErr_Occurred();
}

static bool both_written_and_overlapping(const Py_buffer *a, const Py_buffer *b) {
    uintptr_t x = (uintptr_t)a->buf, y = (uintptr_t)b->buf;
    return a->len && b->len && !a->readonly && !b->readonly && x < y + (size_t)b->len &&
           y < x + (size_t)a->len;
}

bool values_set(kjit_value **values, PyObject *objects, const char *written, Py_buffer *views) {
    for (Py_ssize_t i = 0, count = PyTuple_Size(objects); i < count; i++) {
        if (!set_value(values[i], PyTuple_GetItem(objects, i), written[i], &views[i]))
            return false;
        for (Py_ssize_t earlier = 0; views[i].len && earlier < i; earlier++)
            if (both_written_and_overlapping(&views[earlier], &views[i]))
                return false;
    }
    return true;
}

PyMethodDef values_methods[] = {{"recognize", recognize, METH_VARARGS, NULL}, {0}};
