/* An optional thread pool for NAME_run_parallel. Build edgec_pool.c with your program, and link with -pthread.
 *
 *     edgec_pool *pool = edgec_pool_create(4);
 *     int status = net_run_parallel(input, output, workspace, edgec_pool_parallel_for, pool);
 *     edgec_pool_destroy(pool);
 */
#ifndef EDGEC_POOL_H
#define EDGEC_POOL_H

#ifdef __cplusplus
extern "C" {
#endif

typedef struct edgec_pool edgec_pool;

/* `threads` counts the calling thread. Returns NULL if it is below 1, or if memory or threads run out. */
edgec_pool *edgec_pool_create(int threads);

/* Calls task(arg, index) once for each index below `count`, and returns when all have returned. Callers that share
 * a pool take turns; a task must not call this. With a NULL pool, the tasks run on the calling thread. */
void edgec_pool_parallel_for(void *pool, void (*task)(void *arg, int index), void *arg, int count);

void edgec_pool_destroy(edgec_pool *pool);

#ifdef __cplusplus
}
#endif

#endif
