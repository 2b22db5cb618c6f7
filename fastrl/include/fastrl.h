/* A fastrl agent, or a population, for C and C++.
 *
 *     fastrl_agent *agent = PyCapsule_GetPointer(capsule, FASTRL_CAPSULE_NAME);
 *
 * where `capsule` is `agent.capsule`. The capsule keeps everything here alive, so hold a reference
 * to it for as long as you use the pointer. No function needs the GIL. Threads may share an agent
 * if they use different `i`, and if nothing else, such as `learn`, is stepping it.
 */
#ifndef FASTRL_H
#define FASTRL_H

#include <stdint.h>

#define FASTRL_CAPSULE_NAME "fastrl.agent.v1"

/* What a function returns when it refuses. Nothing has been written, except after NOT_FINITE. */
enum {
    FASTRL_BAD_AGENT = -1,  /* i is not from 0 to n_agents - 1, or the capsule was revoked */
    FASTRL_BAD_STATE = -2,  /* a state is not from 0 to n_states - 1, or a vector is not finite */
    FASTRL_BAD_REWARD = -3, /* the reward is not finite */
    FASTRL_EMPTY_MASK = -4, /* the mask allows no action in a state that is not terminal */
    FASTRL_NO_ACTION = -5,  /* observe came before act */
    FASTRL_NOT_FINITE = -6, /* an update would have left an infinity or a NaN, and was dropped */
    FASTRL_WRONG_KIND = -7, /* the agent takes states and was given a vector, or the reverse */
    FASTRL_FUNCTION_FAILED = -20, /* the function for features or a policy raised, or was invalid */
    FASTRL_ILLEGAL_ACTION = -21,  /* a given policy took an action that the mask forbids */
    FASTRL_NOT_COVERED = -22      /* a given behaviour never takes an action that the policy does */
};

/* States and actions count from 0. `mask` is n_actions bytes, nonzero where legal, or NULL.
 * `act` returns an action and `observe` returns 0, unless they refuse. */
typedef struct fastrl_agent {
    void *context;    /* the first argument of every function */
    int64_t n_agents;
    int64_t n_states; /* 0 if the agent takes vectors */
    int64_t n_inputs; /* the length of a vector; 0 if the agent takes states */
    int64_t n_actions;
    int64_t (*act)(void *context, int64_t i, int64_t state, const uint8_t *mask);
    int64_t (*observe)(void *context, int64_t i, int64_t next_state, double reward,
                       int terminated, int truncated, const uint8_t *mask);
    int64_t (*act_vector)(void *context, int64_t i, const double *observation,
                          const uint8_t *mask);
    int64_t (*observe_vector)(void *context, int64_t i, const double *next_observation,
                              double reward, int terminated, int truncated, const uint8_t *mask);
} fastrl_agent;

#endif
