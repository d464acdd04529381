/* kjit._native: libkjit's calls, with the GIL released. All that needs no C is in the package. */
#pragma once

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <kjit.h>
#include <stdlib.h>
#include <string.h>

/* A kjit_client that threads may share. It lives in a capsule, which its jobs keep alive. */
struct client {
    kjit_client *kjit; /* NULL once closed */
    PyThread_type_lock lock;
    unsigned long holder;
    PyThreadState *thread; /* the holder's, while it is without the GIL */
    pid_t process;
    struct chore *chores;
};

/* Converters for "O&". */
int client_convert(PyObject *capsule, struct client **client);
int shape_convert(PyObject *tuple, kjit_array *array);

/* Takes the client for this thread, or raises. */
bool client_lock(struct client *client);
void client_unlock(struct client *client);
/* Around the library's calls: the first releases the GIL; the second takes it again, unlocks the
 * client, and raises unless `status` is KJIT_OK. */
void client_begin(struct client *client);
bool client_end(struct client *client, kjit_status status);

/* The collector may run in any thread, in the middle of a call, so it must not wait for the lock:
 * `destroy` runs as soon as the client is free. */
typedef void destroyer(kjit_client *kjit, void *thing);
void client_destroy_soon(struct client *client, destroyer *destroy, void *thing);
/* A capsule that owns `thing` and keeps the client's capsule alive. */
PyObject *client_adopt(PyObject *client, const char *name, void *thing, PyCapsule_Destructor end);
void client_disown(PyObject *capsule, destroyer *destroy);

/* Points `array` at a contiguous object's elements, until `view` is released. */
bool array_borrow(PyObject *object, kjit_type type, bool writable, Py_buffer *view,
                  kjit_array *array);
/* Writable bytes, for NumPy to wrap, that keep `owner` alive. */
PyObject *memory_new(PyObject *owner, void *data, size_t size);
bool memory_init(void);

/* Sets a value from each item of a tuple; the caller releases `views`. False with no exception if
 * an item needs converting, or two written arrays overlap. */
bool values_set(kjit_value **values, PyObject *objects, const char *written, Py_buffer *views);

/* Frees the result. */
PyObject *result_into_json(kjit_result *result);

extern PyMethodDef client_methods[], memory_methods[], job_methods[], values_methods[],
    dlpack_methods[];
