#include "native.h"

#define CLIENT "kjit.client"

struct chore {
    struct chore *next;
    destroyer *destroy;
    void *thing;
};

int client_convert(PyObject *capsule, struct client **client) {
    return (*client = PyCapsule_GetPointer(capsule, CLIENT)) != NULL;
}

static PyObject *text_of(const char *text) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

static bool raise_error(kjit_error error) {
    PyObject *package = PyImport_ImportModule("kjit._error");
    PyObject *exception =
        package
            ? PyObject_CallMethod(package, "Error", "sNNN", kjit_status_name(error.status),
                                  text_of(error.message), text_of(error.field), text_of(error.log))
            : NULL;
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    Py_XDECREF(package);
    return false;
}

static bool refuse(kjit_status status, const char *message) {
    return raise_error((kjit_error){status, message, "", ""});
}

static bool wait_for_lock(struct client *client) {
    /* The thread that held the lock at the fork is not here to release it. */
    if (client->process != getpid())
        return refuse(KJIT_DISCONNECTED, "this client was connected before a fork, and belongs to "
                                         "the parent process; connect again in the child");
    if (client->holder == PyThread_get_thread_ident())
        return refuse(KJIT_INVALID, "a signal handler cannot use the client whose call it has "
                                    "interrupted; give it a client of its own");
    for (;;) {
        PyThreadState *thread = PyEval_SaveThread();
        PyLockStatus status = PyThread_acquire_lock_timed(client->lock, -1, 1);
        PyEval_RestoreThread(thread);
        if (status == PY_LOCK_ACQUIRED || PyErr_CheckSignals() < 0)
            return status == PY_LOCK_ACQUIRED;
    }
}

static bool take_lock(struct client *client) {
    if (!PyThread_acquire_lock(client->lock, NOWAIT_LOCK) && !wait_for_lock(client))
        return false;
    client->holder = PyThread_get_thread_ident();
    return true;
}

bool client_lock(struct client *client) {
    if (!take_lock(client))
        return false;
    if (client->kjit)
        return true;
    client_unlock(client);
    return refuse(KJIT_DISCONNECTED, "the client is closed; connect again");
}

void client_unlock(struct client *client) {
    for (struct chore *chore; (chore = client->chores); free(chore)) {
        client->chores = chore->next;
        chore->destroy(client->kjit, chore->thing);
    }
    client->holder = 0;
    PyThread_release_lock(client->lock);
}

void client_begin(struct client *client) {
    client->thread = PyEval_SaveThread();
}

bool client_end(struct client *client, kjit_status status) {
    PyEval_RestoreThread(client->thread);
    if (status != KJIT_OK && !PyErr_Occurred())
        raise_error(*kjit_last_error(client->kjit));
    client_unlock(client);
    return !PyErr_Occurred();
}

static bool signal_was_raised(void *context) {
    struct client *client = context;
    PyEval_RestoreThread(client->thread);
    bool raised = PyErr_Occurred() || PyErr_CheckSignals() < 0;
    client_begin(client);
    return raised;
}

void client_destroy_soon(struct client *client, destroyer *destroy, void *thing) {
    struct chore *chore = malloc(sizeof *chore);
    if (!chore)
        return;
    *chore = (struct chore){client->chores, destroy, thing};
    client->chores = chore;
    if (PyThread_acquire_lock(client->lock, NOWAIT_LOCK))
        client_unlock(client);
}

PyObject *client_adopt(PyObject *client, const char *name, void *thing, PyCapsule_Destructor end) {
    PyObject *capsule = PyCapsule_New(thing, name, end);
    if (capsule)
        PyCapsule_SetContext(capsule, Py_NewRef(client));
    return capsule;
}

void client_disown(PyObject *capsule, destroyer *destroy) {
    PyObject *client = PyCapsule_GetContext(capsule);
    client_destroy_soon(PyCapsule_GetPointer(client, CLIENT), destroy,
                        PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
    Py_DECREF(client);
}

static void shut(struct client *client) {
    kjit_client *kjit = client->kjit;
    client->kjit = NULL;
    client_begin(client);
    kjit_close(kjit);
    PyEval_RestoreThread(client->thread);
}

static void free_client(PyObject *capsule) {
    struct client *client = PyCapsule_GetPointer(capsule, CLIENT);
    if (client->kjit)
        kjit_watch(client->kjit, NULL, NULL); /* a destructor cannot raise */
    shut(client);
    PyThread_free_lock(client->lock);
    free(client);
}

static PyObject *connect_client(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *socket = NULL;
    if (!PyArg_ParseTuple(args, "|y", &socket))
        return NULL;
    struct client *client = calloc(1, sizeof *client);
    if (!client || !(client->lock = PyThread_allocate_lock())) {
        free(client);
        return PyErr_NoMemory();
    }
    client->process = getpid();
    PyObject *capsule = PyCapsule_New(client, CLIENT, free_client);
    if (!capsule || !take_lock(client))
        return NULL;
    client_begin(client);
    if (client_end(client, kjit_connect(socket, &client->kjit)))
        kjit_watch(client->kjit, signal_was_raised, client);
    else
        Py_CLEAR(capsule);
    return capsule;
}

static PyObject *close_client(PyObject *Py_UNUSED(module), PyObject *capsule) {
    struct client *client;
    if (!client_convert(capsule, &client))
        return NULL;
    if (client->process != getpid() && client->holder)
        return Py_NewRef(Py_None);
    if (!take_lock(client))
        return NULL;
    shut(client);
    client_unlock(client);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

PyObject *result_into_json(kjit_result *result) {
    PyObject *json = PyErr_Occurred() ? NULL : text_of(kjit_result_json(result));
    kjit_result_free(result);
    return json;
}

static PyObject *call(PyObject *Py_UNUSED(module), PyObject *args) {
    struct client *client;
    const char *method, *params;
    kjit_result *result;
    if (!PyArg_ParseTuple(args, "O&ss", client_convert, &client, &method, &params) ||
        !client_lock(client))
        return NULL;
    client_begin(client);
    client_end(client, kjit_call(client->kjit, method, params, &result));
    return result_into_json(result);
}

PyMethodDef client_methods[] = {{"connect", connect_client, METH_VARARGS, NULL},
                                {"close", close_client, METH_O, NULL},
                                {"call", call, METH_VARARGS, NULL},
                                {0}};
