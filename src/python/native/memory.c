/* Python's arrays as the library's, the library's memory as Python's, and device buffers. */
#include "native.h"

#define HOST "kjit.host"

static bool check_rank(Py_ssize_t rank) {
    if (rank > KJIT_MAX_RANK)
        PyErr_Format(PyExc_ValueError, "the array has %zd dimensions, and %d are allowed", rank,
                     KJIT_MAX_RANK);
    return !PyErr_Occurred();
}

int shape_convert(PyObject *tuple, kjit_array *array) {
    Py_ssize_t rank = PyTuple_Size(tuple);
    if (!check_rank(rank))
        return false;
    for (array->rank = 0; array->rank < rank && !PyErr_Occurred(); array->rank++)
        array->shape[array->rank] = PyLong_AsUnsignedLongLong(PyTuple_GetItem(tuple, array->rank));
    return !PyErr_Occurred();
}

bool array_borrow(PyObject *object, kjit_type type, bool writable, Py_buffer *view,
                  kjit_array *array) {
    if (PyObject_GetBuffer(object, view, PyBUF_C_CONTIGUOUS | (writable ? PyBUF_WRITABLE : 0)) < 0)
        return false;
    if (!check_rank(view->ndim)) {
        PyBuffer_Release(view);
        return false;
    }
    *array = (kjit_array){.type = type, .rank = (uint32_t)view->ndim, .data = view->buf};
    for (int axis = 0; axis < view->ndim; axis++)
        array->shape[axis] = (uint64_t)view->shape[axis];
    return true;
}

struct memory {
    PyObject base;
    PyObject *owner;
    void *data;
    size_t size;
};

static PyObject *memory_type;

static int lend_memory(PyObject *self, Py_buffer *view, int flags) {
    const struct memory *memory = (struct memory *)self;
    return PyBuffer_FillInfo(view, self, memory->data, (Py_ssize_t)memory->size, false, flags);
}

static void free_memory(PyObject *self) {
    Py_DECREF(((struct memory *)self)->owner);
    PyObject_Free(self);
    Py_DECREF(memory_type);
}

bool memory_init(void) {
    static PyType_Slot slots[] = {
        {Py_bf_getbuffer, lend_memory}, {Py_tp_dealloc, free_memory}, {0}};
    static PyType_Spec spec = {"kjit._native.Memory", sizeof(struct memory), 0,
                               Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    return (memory_type = PyType_FromSpec(&spec));
}

PyObject *memory_new(PyObject *owner, void *data, size_t size) {
    struct memory *memory = PyObject_New(struct memory, (PyTypeObject *)memory_type);
    if (memory)
        *memory = (struct memory){memory->base, Py_NewRef(owner), data, size};
    return (PyObject *)memory;
}

static void destroy_host(kjit_client *Py_UNUSED(kjit), void *data) {
    kjit_host_free(data);
}

static void free_host(PyObject *capsule) {
    client_disown(capsule, destroy_host);
}

static PyObject *host_alloc(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule;
    struct client *client;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "On", &capsule, &size) || !client_convert(capsule, &client) ||
        !client_lock(client))
        return NULL;
    client_begin(client);
    void *data = kjit_host_alloc(client->kjit, (size_t)size);
    if (!client_end(client, data ? KJIT_OK : kjit_last_error(client->kjit)->status))
        return NULL;
    PyObject *owner = client_adopt(capsule, HOST, data, free_host);
    PyObject *memory = owner ? memory_new(owner, data, (size_t)size) : NULL;
    Py_XDECREF(owner);
    return memory;
}

static PyObject *buffer_create(PyObject *Py_UNUSED(module), PyObject *args) {
    struct client *client;
    const char *options;
    PyObject *contents;
    kjit_array array = {0};
    Py_buffer view = {0};
    char handle[KJIT_HANDLE_SIZE];
    bool ok =
        PyArg_ParseTuple(args, "O&iOs", client_convert, &client, &array.type, &contents,
                         &options) &&
        (PyTuple_Check(contents) ? shape_convert(contents, &array)
                                 : array_borrow(contents, array.type, false, &view, &array)) &&
        client_lock(client);
    if (ok) {
        client_begin(client);
        ok = client_end(client, kjit_buffer_create(client->kjit, array, options, handle));
    }
    PyBuffer_Release(&view);
    return ok ? PyUnicode_FromString(handle) : NULL;
}

static PyObject *buffer_copy(PyObject *Py_UNUSED(module), PyObject *args) {
    struct client *client;
    const char *handle;
    unsigned long long offset;
    int reads;
    PyObject *object;
    kjit_array array;
    Py_buffer view = {0};
    bool ok = PyArg_ParseTuple(args, "O&sKiOp", client_convert, &client, &handle, &offset,
                               &array.type, &object, &reads) &&
              array_borrow(object, array.type, reads, &view, &array) && client_lock(client);
    if (ok) {
        client_begin(client);
        ok = client_end(client, (reads ? kjit_buffer_read : kjit_buffer_write)(client->kjit, handle,
                                                                               offset, array));
    }
    PyBuffer_Release(&view);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static void destroy_buffer(kjit_client *kjit, void *handle) {
    if (kjit)
        kjit_buffer_drop(kjit, handle);
    free(handle);
}

static PyObject *buffer_drop(PyObject *Py_UNUSED(module), PyObject *args) {
    struct client *client;
    const char *handle;
    if (!PyArg_ParseTuple(args, "O&s", client_convert, &client, &handle))
        return NULL;
    client_destroy_soon(client, destroy_buffer, strdup(handle));
    return Py_NewRef(Py_None);
}

static PyObject *buffer_export(PyObject *Py_UNUSED(module), PyObject *args) {
    struct client *client;
    const char *handle;
    int descriptor;
    kjit_result *result;
    if (!PyArg_ParseTuple(args, "O&s", client_convert, &client, &handle) || !client_lock(client))
        return NULL;
    client_begin(client);
    client_end(client, kjit_buffer_export(client->kjit, handle, &descriptor, &result));
    PyObject *json = result_into_json(result);
    return json ? Py_BuildValue("iN", descriptor, json) : NULL;
}

PyMethodDef memory_methods[] = {{"host_alloc", host_alloc, METH_VARARGS, NULL},
                                {"buffer_create", buffer_create, METH_VARARGS, NULL},
                                {"buffer_copy", buffer_copy, METH_VARARGS, NULL},
                                {"buffer_drop", buffer_drop, METH_VARARGS, NULL},
                                {"buffer_export", buffer_export, METH_VARARGS, NULL},
                                {0}};
