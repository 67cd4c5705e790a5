"""The thread pool: Python threads parked in a loop that never takes the GIL.

OpenMP would hang after a fork and clash with other libraries' runtimes. Here a fork and join
takes about a microsecond. One job runs at a time; a second caller does its parts by itself.
"""

import os
import threading

from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_release_lock,
    PyThread_type_lock,
)
from libc.stdint cimport int64_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from ccvnn.cpu import blas, resources

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef extern from * nogil:
    """
    #if defined(__linux__)
      #define current_cpu sched_getcpu
      /* Have the scheduler move this thread off a CPU now, and then leave it free again. */
      static void leave_cpu(int cpu) {
          cpu_set_t allowed, others;
          if (sched_getaffinity(0, sizeof allowed, &allowed)) return;
          others = allowed;
          CPU_CLR(cpu, &others);
          if (CPU_COUNT(&others) && !sched_setaffinity(0, sizeof others, &others))
              sched_setaffinity(0, sizeof allowed, &allowed);
      }
    #else
      #define current_cpu() -1
      #define leave_cpu(cpu)
    #endif
    """
    int current_cpu()
    void leave_cpu(int cpu)

cdef extern from * nogil:
    enum:
        ORDERED "__ATOMIC_SEQ_CST"
    int64_t load "__atomic_load_n"(int64_t* p, int order)
    int64_t exchange "__atomic_exchange_n"(int64_t* p, int64_t value, int order)
    int64_t add "__atomic_add_fetch"(int64_t* p, int64_t value, int order)
    bint replace "__sync_bool_compare_and_swap"(int64_t* p, int64_t old, int64_t new)

cdef enum:
    MAX_THREADS = 256
    MAX_PARTS = 8 * MAX_THREADS
    POLLS_PER_YIELD = 500

# Long enough to span the Python between two training steps; waking a sleeper takes as long.
cdef double SPIN_SECONDS = 100e-6

cdef struct Sleeper:
    int64_t asleep
    PyThread_type_lock alarm  # held, except to wake the thread

cdef struct Pool:
    int64_t offer  # the job's thread count << 32 | the number of parts that nobody has taken
    int64_t unfinished
    int64_t busy
    int64_t stopping
    Task task
    void* job
    int parts
    int caller_cpu

cdef Pool pool
cdef int64_t[MAX_PARTS] claimed  # only in a job that has spare parts
cdef Sleeper[MAX_THREADS] sleepers
cdef list workers = []
cdef int threads_asked = 1  # there are fewer if the system had no room
cdef object roster_lock = threading.RLock()

max_threads = MAX_THREADS
cdef public int ccvnn_thread_pool = 1  # the symbol by which threadpoolctl knows this library


cdef double now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + 1e-9 * time.tv_nsec


cdef inline bint is_open(int64_t offer, int thread) noexcept nogil:
    return offer & 0xFFFFFFFFU != 0 and thread < offer >> 32


cdef inline bint has_spare_parts(int parts, int threads) noexcept nogil:
    return threads < parts <= MAX_PARTS


cdef inline int next_part(int64_t offer, int thread) noexcept nogil:
    """Give a thread its own share first, whose data its caches may still hold from the last job."""
    cdef int threads = offer >> 32, part = pool.parts * thread // threads
    if not has_spare_parts(pool.parts, threads):
        return pool.parts - <int>(offer & 0xFFFFFFFFU)
    while load(&claimed[part], ORDERED) or exchange(&claimed[part], 1, ORDERED):
        part = (part + 1) % pool.parts
    return part


cdef void take_parts(int thread) noexcept nogil:
    cdef int64_t offer = load(&pool.offer, ORDERED)
    while is_open(offer, thread):
        # The job cannot end before a part that is taken does, so its fields hold still.
        if replace(&pool.offer, offer, offer - 1):
            pool.task(pool.job, next_part(offer, thread), thread)
            add(&pool.unfinished, -1, ORDERED)
        offer = load(&pool.offer, ORDERED)


cdef inline bint is_wanted(int thread) noexcept nogil:
    return is_open(load(&pool.offer, ORDERED), thread) or load(&pool.stopping, ORDERED)


cdef void wait_until_wanted(int thread) noexcept nogil:
    cdef double deadline = now() + SPIN_SECONDS
    cdef int _
    while now() < deadline:
        for _ in range(POLLS_PER_YIELD):
            if is_wanted(thread):
                return
        sched_yield()
    exchange(&sleepers[thread].asleep, 1, ORDERED)
    # Whoever clears the flag decides: if it was not this thread, the alarm is about to ring.
    if not (is_wanted(thread) and exchange(&sleepers[thread].asleep, 0, ORDERED)):
        PyThread_acquire_lock(sleepers[thread].alarm, WAIT_LOCK)


cdef void wake(int threads) noexcept nogil:
    cdef int thread
    for thread in range(1, threads):
        if load(&sleepers[thread].asleep, ORDERED):
            if exchange(&sleepers[thread].asleep, 0, ORDERED):
                PyThread_release_lock(sleepers[thread].alarm)


cdef void run_parts(Task task, void* job, int parts, int threads) noexcept nogil:
    """Run every part, on up to `threads` threads, the caller among them."""
    cdef int part, _
    if parts == 1 or threads == 1 or exchange(&pool.busy, 1, ORDERED):
        for part in range(parts):
            task(job, part, 0)
        return
    threads = min(threads, parts)
    for part in range(parts if has_spare_parts(parts, threads) else 0):
        claimed[part] = part == 0
    pool.caller_cpu = current_cpu()
    pool.task, pool.job, pool.parts, pool.unfinished = task, job, parts, parts - 1
    exchange(&pool.offer, <int64_t>threads << 32 | (parts - 1), ORDERED)
    wake(threads)
    task(job, 0, 0)
    take_parts(0)
    while load(&pool.unfinished, ORDERED):
        for _ in range(POLLS_PER_YIELD):
            if not load(&pool.unfinished, ORDERED):
                break
        else:
            task(job, WAITING, 0)
            sched_yield()
    exchange(&pool.busy, 0, ORDERED)


def _work(int thread, cpus):
    resources.run_on(cpus)
    blas.hold_in_this_thread()
    with nogil:
        while not load(&pool.stopping, ORDERED):
            # Linux often wakes a thread on the CPU of its waker, and is slow to part the two.
            if current_cpu() == pool.caller_cpu >= 0:
                leave_cpu(pool.caller_cpu)
            take_parts(thread)
            wait_until_wanted(thread)


cdef int start_workers(int threads) except -1:
    """Start the workers that there is room for. Jobs are right without them, only slower."""
    global threads_asked
    cdef int thread
    if threads <= threads_asked:
        return 0
    with roster_lock:
        # Searching the loaded libraries on a worker could deadlock with an import on this thread.
        blas.settings()
        cpus = resources.cpus()
        first = len(workers) + 1
        for thread in range(first, first + resources.room_for_threads(threads - first)):
            if not sleepers[thread].alarm:
                sleepers[thread].alarm = PyThread_allocate_lock()
                PyThread_acquire_lock(sleepers[thread].alarm, WAIT_LOCK)
            worker = threading.Thread(target=_work, args=(thread, cpus), name="ccvnn", daemon=True)
            workers.append(worker)  # first, so that Ctrl-C cannot leave two with one number
            try:
                worker.start()
            except RuntimeError:  # a limit on threads, or Python is shutting down
                workers.pop()
                break
        threads_asked = max(threads, threads_asked)
    return 0


def stop_workers():
    """End the workers. The next job that wants them starts new ones."""
    global threads_asked
    with roster_lock:
        exchange(&pool.stopping, 1, ORDERED)
        wake(MAX_THREADS)
        try:
            while workers:
                worker = workers[len(workers) - 1]
                if worker.is_alive():
                    worker.join()
                workers.pop()
        finally:
            threads_asked = 1
            exchange(&pool.stopping, 0, ORDERED)


def _before_fork():
    roster_lock.acquire()
    stop_workers()


def _after_fork_in_child():
    global roster_lock
    roster_lock = threading.RLock()
    pool.offer = pool.busy = 0  # any job belonged to a thread that the child does not have


os.register_at_fork(
    before=_before_fork,
    after_in_parent=lambda: roster_lock.release(),
    after_in_child=_after_fork_in_child,
)
