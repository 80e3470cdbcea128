#include "edgec_pool.h"

#include <pthread.h>
#include <stdlib.h>

/* Layers follow each other sooner than a sleeping thread wakes, so a thread spins for a while before it sleeps. */
#ifndef EDGEC_POOL_SPINS
#define EDGEC_POOL_SPINS 50000
#endif

struct edgec_pool {
    void (*task)(void *, int);
    void *arg;
    int unclaimed, unfinished; /* tasks */
    int stopping, sleepers;
    pthread_mutex_t turn, lock;
    pthread_cond_t changed;
    int workers;
    pthread_t threads[];
};

#define LOAD(field) __atomic_load_n(&(field), __ATOMIC_SEQ_CST)
#define STORE(field, value) __atomic_store_n(&(field), value, __ATOMIC_SEQ_CST)
#define ADD(field, value) __atomic_add_fetch(&(field), value, __ATOMIC_SEQ_CST)

static int has_work(edgec_pool *pool) { return LOAD(pool->unclaimed) > 0 || LOAD(pool->stopping); }

static int is_done(edgec_pool *pool) { return LOAD(pool->unfinished) == 0; }

static void await(edgec_pool *pool, int (*condition)(edgec_pool *)) {
    for (long spin = 0; spin < EDGEC_POOL_SPINS; spin++)
        if (condition(pool)) return;
    pthread_mutex_lock(&pool->lock);
    ADD(pool->sleepers, 1);
    while (!condition(pool)) pthread_cond_wait(&pool->changed, &pool->lock);
    ADD(pool->sleepers, -1);
    pthread_mutex_unlock(&pool->lock);
}

static void wake(edgec_pool *pool) {
    if (!LOAD(pool->sleepers)) return;
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
}

/* `task` is read only after a claim, and it cannot change until the claimed task has finished. */
static void run_tasks(edgec_pool *pool) {
    for (int left; (left = LOAD(pool->unclaimed)) > 0;) {
        if (!__atomic_compare_exchange_n(&pool->unclaimed, &left, left - 1, 1, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
            continue;
        pool->task(pool->arg, left - 1);
        if (ADD(pool->unfinished, -1) == 0) wake(pool);
    }
}

static void *work(void *argument) {
    edgec_pool *pool = argument;
    while (!LOAD(pool->stopping)) {
        await(pool, has_work);
        run_tasks(pool);
    }
    return NULL;
}

edgec_pool *edgec_pool_create(int threads) {
    edgec_pool *pool = threads < 1 ? NULL : calloc(1, sizeof *pool + (size_t)threads * sizeof(pthread_t));
    if (!pool) return NULL;
    pthread_mutex_init(&pool->turn, NULL);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->changed, NULL);
    for (; pool->workers < threads - 1; pool->workers++) {
        if (pthread_create(&pool->threads[pool->workers], NULL, work, pool)) {
            edgec_pool_destroy(pool);
            return NULL;
        }
    }
    return pool;
}

void edgec_pool_parallel_for(void *opaque, void (*task)(void *arg, int index), void *arg, int count) {
    edgec_pool *pool = opaque;
    if (!pool || count < 2) {
        for (int index = 0; index < count; index++) task(arg, index);
        return;
    }
    pthread_mutex_lock(&pool->turn);
    pool->task = task;
    pool->arg = arg;
    STORE(pool->unfinished, count);
    STORE(pool->unclaimed, count);
    wake(pool);
    run_tasks(pool);
    await(pool, is_done);
    pthread_mutex_unlock(&pool->turn);
}

void edgec_pool_destroy(edgec_pool *pool) {
    if (!pool) return;
    STORE(pool->stopping, 1);
    wake(pool);
    for (int index = 0; index < pool->workers; index++) pthread_join(pool->threads[index], NULL);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
    pthread_mutex_destroy(&pool->turn);
    free(pool);
}
