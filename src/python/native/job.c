/* A job with a fixed list of vars. One call sets them all and runs it, under the client's lock. */
#include "native.h"

#define JOB "kjit.job"
#define RESULT "kjit.result"

/* The first item of a value that is a tuple; _types.py has the same. */
enum form { FORM_INPUT = 1, FORM_OUTPUT, FORM_INOUT, FORM_VIEW, FORM_JSON };

struct job {
    struct client *client;
    kjit_job *kjit;
    Py_ssize_t count;
    kjit_value *values[];
};

static void destroy_job(kjit_client *Py_UNUSED(kjit), void *job) {
    kjit_job_free(((struct job *)job)->kjit);
    free(job);
}

static void free_job(PyObject *capsule) {
    client_disown(capsule, destroy_job);
}

static PyObject *job_new(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule, *names;
    struct client *client;
    const char *json, *name;
    if (!PyArg_ParseTuple(args, "OsO!", &capsule, &json, &PyTuple_Type, &names) ||
        !client_convert(capsule, &client) || !client_lock(client))
        return NULL;
    Py_ssize_t count = PyTuple_Size(names);
    struct job *job = malloc(sizeof *job + (size_t)count * sizeof(kjit_value *));
    if (job) {
        *job = (struct job){client, kjit_job_json(client->kjit, json), count};
        for (Py_ssize_t i = 0; i < count && PyArg_Parse(PyTuple_GetItem(names, i), "s", &name); i++)
            job->values[i] = kjit_arg(job->kjit, name);
    }
    client_unlock(client);
    if (job && PyErr_Occurred()) {
        client_destroy_soon(client, destroy_job, job);
        return NULL;
    }
    return job ? client_adopt(capsule, JOB, job, free_job) : PyErr_NoMemory();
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

static void set_tuple(kjit_value *value, PyObject *tuple, Py_buffer *view) {
    static void (*const setters[])(kjit_value *, kjit_array) = {[FORM_INPUT] = kjit_set_input,
                                                                [FORM_OUTPUT] = kjit_set_output,
                                                                [FORM_INOUT] = kjit_set_inout};
    long form = PyLong_AsLong(PyTuple_GetItem(tuple, 0));
    PyObject *object;
    const char *text;
    unsigned long long offset;
    kjit_array array = {0};
    if (form == FORM_VIEW) {
        if (PyArg_ParseTuple(tuple, "liO&sK", &form, &array.type, shape_convert, &array, &text,
                             &offset))
            kjit_set_view(value, text, offset, array);
    } else if (form < FORM_INPUT || form > FORM_INOUT) {
        if (PyArg_ParseTuple(tuple, "ls", &form, &text))
            kjit_set_json(value, text);
    } else if (PyArg_ParseTuple(tuple, "liO", &form, &array.type, &object) &&
               array_borrow(object, array.type, form != FORM_INPUT, view, &array)) {
        setters[form](value, array);
    }
}

static bool set_value(kjit_value *value, PyObject *object, Py_buffer *view) {
    const char *text;
    if (PyTuple_CheckExact(object))
        set_tuple(value, object, view);
    else if (PyBool_Check(object))
        kjit_set_bool(value, object == Py_True);
    else if (PyLong_Check(object))
        set_integer(value, object);
    else if (PyFloat_Check(object))
        kjit_set_float(value, PyFloat_AsDouble(object));
    else if (PyArg_Parse(object, "s", &text))
        kjit_set_text(value, text);
    return !PyErr_Occurred();
}

static kjit_status send_job(kjit_job *job, const char *method, kjit_result **result) {
    bool posts = strcmp(method, "post") == 0;
    if (!posts && strcmp(method, "run") != 0)
        return kjit_job_call(job, method, result);
    kjit_status status = kjit_prepare(job);
    return status != KJIT_OK ? status : posts ? kjit_post(job) : kjit_run(job, result);
}

static void free_result(PyObject *capsule) {
    kjit_result_free(PyCapsule_GetPointer(capsule, RESULT));
}

static PyObject *output_of(PyObject *owner, const char *name, const kjit_array *array) {
    PyObject *shape = PyTuple_New(array->rank);
    size_t size = kjit_type_size(array->type);
    for (uint32_t axis = 0; shape && axis < array->rank; axis++) {
        PyTuple_SetItem(shape, axis, PyLong_FromUnsignedLongLong(array->shape[axis]));
        size *= array->shape[axis];
    }
    return Py_BuildValue("siNN", name, array->type, shape, memory_new(owner, array->data, size));
}

/* (json, [(name, type, shape, memory), ...]). The arrays stay in the result, which they own. */
static PyObject *reply_of(kjit_result *result) {
    PyObject *owner = PyCapsule_New(result, RESULT, free_result);
    PyObject *outputs = owner ? PyList_New(0) : NULL;
    const kjit_array *array;
    const char *name;
    for (size_t i = 0; outputs && (array = kjit_result_output_at(result, i, &name)); i++) {
        PyObject *output = output_of(owner, name, array);
        if (!output || PyList_Append(outputs, output) < 0)
            Py_CLEAR(outputs);
        Py_XDECREF(output);
    }
    PyObject *reply = outputs ? Py_BuildValue("sN", kjit_result_json(result), outputs) : NULL;
    Py_XDECREF(owner);
    return reply;
}

static PyObject *job_send(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule, *values;
    const char *method;
    struct job *job;
    if (!PyArg_ParseTuple(args, "OsO!", &capsule, &method, &PyList_Type, &values) ||
        !(job = PyCapsule_GetPointer(capsule, JOB)))
        return NULL;
    Py_buffer *views = PyMem_Calloc((size_t)job->count, sizeof *views);
    if (!views)
        return PyErr_NoMemory();
    kjit_result *result = NULL;
    if (client_lock(job->client)) {
        PyObject *value;
        for (Py_ssize_t i = 0; i < job->count; i++)
            if (!(value = PyList_GetItem(values, i)) ||
                !set_value(job->values[i], value, views + i))
                break;
        bool ready = !PyErr_Occurred();
        client_begin(job->client);
        client_end(job->client, ready ? send_job(job->kjit, method, &result) : KJIT_INVALID);
    }
    for (Py_ssize_t i = 0; i < job->count; i++)
        PyBuffer_Release(&views[i]);
    PyMem_Free(views);
    if (!PyErr_Occurred())
        return result ? reply_of(result) : Py_BuildValue("s[]", "{}");
    kjit_result_free(result);
    return NULL;
}

PyMethodDef job_methods[] = {
    {"job_new", job_new, METH_VARARGS, NULL}, {"job_send", job_send, METH_VARARGS, NULL}, {0}};
