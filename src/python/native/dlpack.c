/* DLPack capsules, in the versioned layout of 1.0 and the one before it. */
#include "native.h"

#define VERSIONED "dltensor_versioned"
#define LEGACY "dltensor"

enum { CODE_INT, CODE_UINT, CODE_FLOAT, CODE_BFLOAT = 4 };
enum { FLAG_READ_ONLY = 1 };

struct tensor {
    void *data;
    int32_t device_type, device_id, rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
};

/* A consumer gets the address of this, and reads one member of the union. */
struct export {
    union {
        struct {
            uint32_t major, minor;
            void *context;
            void (*deleter)(struct export *);
            uint64_t flags;
            struct tensor tensor;
        } versioned;
        struct {
            struct tensor tensor;
            void *context;
            void (*deleter)(struct export *);
        } legacy;
    };
    PyObject *owner;
    int64_t shape[KJIT_MAX_RANK], strides[KJIT_MAX_RANK];
};

/* Any thread may call this, even once the interpreter has gone. */
static void delete_export(struct export *export) {
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(export->owner);
        PyGILState_Release(state);
    }
    free(export);
}

/* A consumer renames the capsule when it takes the tensor over. */
static void free_unused(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, VERSIONED) || PyCapsule_IsValid(capsule, LEGACY))
        delete_export(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

static uint8_t code_of(kjit_type type) {
    char letter = *kjit_type_name(type);
    return letter == 'i'   ? CODE_INT
           : letter == 'u' ? CODE_UINT
           : letter == 'f' ? CODE_FLOAT
                           : CODE_BFLOAT;
}

static PyObject *dlpack(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *owner, *address;
    struct tensor tensor = {.lanes = 1};
    kjit_array array;
    int versioned, read_only;
    if (!PyArg_ParseTuple(args, "OO!(ii)iO&pp", &owner, &PyLong_Type, &address, &tensor.device_type,
                          &tensor.device_id, &array.type, shape_convert, &array, &versioned,
                          &read_only))
        return NULL;
    struct export *export = calloc(1, sizeof *export);
    if (!export)
        return PyErr_NoMemory();
    export->owner = Py_NewRef(owner);
    for (int64_t axis = (int64_t)array.rank - 1, stride = 1; axis >= 0; axis--) {
        export->shape[axis] = (int64_t)array.shape[axis];
        export->strides[axis] = stride;
        stride *= export->shape[axis] ? export->shape[axis] : 1;
    }
    tensor.data = PyLong_AsVoidPtr(address);
    tensor.rank = (int32_t)array.rank;
    tensor.code = code_of(array.type);
    tensor.bits = (uint8_t)(8 * kjit_type_size(array.type));
    tensor.shape = export->shape;
    tensor.strides = export->strides;
    if (versioned) {
        export->versioned.major = 1;
        export->versioned.deleter = delete_export;
        export->versioned.flags = read_only ? FLAG_READ_ONLY : 0;
        export->versioned.tensor = tensor;
    } else {
        export->legacy.deleter = delete_export;
        export->legacy.tensor = tensor;
    }
    PyObject *capsule = PyCapsule_New(export, versioned ? VERSIONED : LEGACY, free_unused);
    if (!capsule)
        delete_export(export);
    return capsule;
}

PyMethodDef dlpack_methods[] = {{"dlpack", dlpack, METH_VARARGS, NULL}, {0}};
