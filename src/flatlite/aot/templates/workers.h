/* An instance's worker threads. Each sleeps until a run begins, and then spins in generated code until it is idle.
 *
 * Any thread takes the parts that others have not claimed. So a run needs no worker, and one that is asleep, could not
 * be started, or was left behind by a fork, only makes it slower.
 */

#define STACK_BYTES (8 << 20)

#ifdef _WIN32

typedef HANDLE thread_handle;
typedef SRWLOCK mutex;
typedef CONDITION_VARIABLE condition;
#define THREAD_RESULT DWORD WINAPI
#define YIELD_FUNCTION SwitchToThread

static void set_up_waiting(mutex *m, condition *c) { InitializeSRWLock(m), InitializeConditionVariable(c); }
static void tear_down_waiting(mutex *m, condition *c) { (void)m, (void)c; }
static void lock(mutex *m) { AcquireSRWLockExclusive(m); }
static void unlock(mutex *m) { ReleaseSRWLockExclusive(m); }
static void wait_for(condition *c, mutex *m) { SleepConditionVariableSRW(c, m, INFINITE, 0); }
static void wake_all(condition *c) { WakeAllConditionVariable(c); }
static void join_thread(thread_handle t) { WaitForSingleObject(t, INFINITE), CloseHandle(t); }
static long this_process(void) { return 0; }
static int usable_cores(void) { return (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS); }

static int start_thread(thread_handle *t, LPTHREAD_START_ROUTINE function, void *argument) {
    *t = CreateThread(NULL, STACK_BYTES, function, argument, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    return *t != NULL;
}

#else

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

typedef pthread_t thread_handle;
typedef pthread_mutex_t mutex;
typedef pthread_cond_t condition;
#define THREAD_RESULT void *
#define YIELD_FUNCTION sched_yield

static void set_up_waiting(mutex *m, condition *c) { pthread_mutex_init(m, NULL), pthread_cond_init(c, NULL); }
static void tear_down_waiting(mutex *m, condition *c) { pthread_mutex_destroy(m), pthread_cond_destroy(c); }
static void lock(mutex *m) { pthread_mutex_lock(m); }
static void unlock(mutex *m) { pthread_mutex_unlock(m); }
static void wait_for(condition *c, mutex *m) { pthread_cond_wait(c, m); }
static void wake_all(condition *c) { pthread_cond_broadcast(c); }
static void join_thread(thread_handle t) { pthread_join(t, NULL); }
static long this_process(void) { return (long)getpid(); }

static int usable_cores(void) {
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
}

static int start_thread(thread_handle *t, void *(*function)(void *), void *argument) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0) return 0;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int has_started = pthread_create(t, &attributes, function, argument) == 0;
    pthread_attr_destroy(&attributes);
    return has_started;
}

#endif

struct worker {
    struct pool *pool;
    int64_t number; /* the caller of a run is thread 0 */
    thread_handle thread;
};

struct pool {
    int64_t words[POOL_WORDS]; /* which generated code uses */
    kernel spin;
    mutex guard; /* of `runs` and `is_stopping` */
    condition changed;
    uint64_t runs; /* how many have begun */
    int is_stopping;
    long process; /* in which the workers live */
    int worker_count;
    struct worker workers[THREADS];
};

static THREAD_RESULT work(void *argument) {
    struct worker *self = argument;
    struct pool *pool = self->pool;
    uint64_t seen_runs = 0;
    for (;;) {
        lock(&pool->guard);
        while (pool->runs == seen_runs && !pool->is_stopping) wait_for(&pool->changed, &pool->guard);
        seen_runs = pool->runs;
        int is_stopping = pool->is_stopping;
        unlock(&pool->guard);
        if (is_stopping) return 0;

        int64_t arguments[] = {(intptr_t)pool->words, self->number};
        pool->spin(arguments);
    }
}

/* Set up a pool that is all zeros, for so many threads with the caller. Spinning threads must not share a core. */
static void start_workers(struct pool *pool, kernel spin, int threads) {
    pool->words[POOL_THREADS] = THREADS;
    pool->words[POOL_YIELD] = (intptr_t)YIELD_FUNCTION;
    pool->spin = spin;
    pool->process = this_process();
    set_up_waiting(&pool->guard, &pool->changed);
    int cores = usable_cores();
    for (int number = 1; number < threads && number < cores; number++) {
        struct worker *worker = &pool->workers[pool->worker_count];
        worker->pool = pool;
        worker->number = number;
        if (!start_thread(&worker->thread, work, worker)) break;
        pool->worker_count++;
    }
}

static void wake_workers(struct pool *pool) {
    if (!pool->worker_count || pool->process != this_process()) return;
    lock(&pool->guard);
    pool->runs++;
    wake_all(&pool->changed);
    unlock(&pool->guard);
}

static void stop_workers(struct pool *pool) {
    if (pool->process != this_process()) return;
    __atomic_store_n(&pool->words[POOL_STOP], 1, __ATOMIC_RELEASE);
    lock(&pool->guard);
    pool->is_stopping = 1;
    wake_all(&pool->changed);
    unlock(&pool->guard);
    for (int i = 0; i < pool->worker_count; i++) join_thread(pool->workers[i].thread);
    tear_down_waiting(&pool->guard, &pool->changed);
}
