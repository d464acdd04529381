/* A job with a fixed list of vars. One call sets them all and runs it, under the client's lock. */
#include "native.h"

#define JOB "kjit.job"
#define RESULT "kjit.result"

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

/* NotImplemented, with nothing sent, if the package must first convert some of the values. */
static PyObject *job_send(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule, *values;
    const char *method, *written;
    Py_ssize_t count;
    struct job *job;
    if (!PyArg_ParseTuple(args, "OsO!y#", &capsule, &method, &PyTuple_Type, &values, &written,
                          &count) ||
        !(job = PyCapsule_GetPointer(capsule, JOB)))
        return NULL;
    if (count != job->count || count != PyTuple_Size(values))
        return PyErr_Format(PyExc_TypeError, "the job takes %zd values", job->count);
    Py_buffer *views = PyMem_Calloc((size_t)count, sizeof *views);
    if (!views)
        return PyErr_NoMemory();
    kjit_result *result = NULL;
    bool ready = client_lock(job->client);
    if (ready) {
        ready = values_set(job->values, values, written, views);
        client_begin(job->client);
        client_end(job->client, ready ? send_job(job->kjit, method, &result) : KJIT_OK);
    }
    for (Py_ssize_t i = 0; i < count; i++)
        PyBuffer_Release(&views[i]);
    PyMem_Free(views);
    if (PyErr_Occurred()) {
        kjit_result_free(result);
        return NULL;
    }
    return !ready   ? Py_NewRef(Py_NotImplemented)
           : result ? reply_of(result)
                    : Py_BuildValue("s[]", "");
}

PyMethodDef job_methods[] = {
    {"job_new", job_new, METH_VARARGS, NULL}, {"job_send", job_send, METH_VARARGS, NULL}, {0}};
