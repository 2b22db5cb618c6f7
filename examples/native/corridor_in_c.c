/* A corridor with a reward at its right end, simulated in C. */
#include <Python.h>

#include <fastrl.h>

/* Let agent 0 learn for so many steps. Return the episodes finished, or a negative error code. */
static int64_t simulate(const fastrl_agent *agent, int64_t steps) {
    int64_t state = 0, episodes = 0;
    while (steps-- > 0) {
        int64_t action = agent->act(agent->context, 0, state, NULL);
        if (action < 0) return action;
        state = action ? state + 1 : state - (state > 0);
        int arrived = state == agent->n_states - 1;
        int64_t fault = agent->observe(agent->context, 0, state, arrived, arrived, 0, NULL);
        if (fault) return fault;
        if (arrived) state = 0, episodes++;
    }
    return episodes;
}

static PyObject *walk(PyObject *module, PyObject *arguments) {
    PyObject *capsule;
    long long steps, result;
    if (!PyArg_ParseTuple(arguments, "OL", &capsule, &steps)) return NULL;
    const fastrl_agent *agent = PyCapsule_GetPointer(capsule, FASTRL_CAPSULE_NAME);
    if (agent == NULL) return NULL;
    Py_BEGIN_ALLOW_THREADS
    result = simulate(agent, steps);
    Py_END_ALLOW_THREADS
    if (result < 0) return PyErr_Format(PyExc_RuntimeError, "fastrl refused a step with code %lld", result);
    return PyLong_FromLongLong(result);
}

static PyMethodDef methods[] = {{"walk", walk, METH_VARARGS, NULL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "corridor_in_c", NULL, -1, methods};

PyMODINIT_FUNC PyInit_corridor_in_c(void) { return PyModule_Create(&definition); }
