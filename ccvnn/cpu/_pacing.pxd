# Whether a small program is faster on several threads depends on what cannot be known beforehand:
# how far apart the cores are, what else runs on them, and how long passes between calls. So both
# ways are timed now and then. The parts stay the same, and with them the bits of the results.

cdef enum:
    WARMING_CALLS = 8  # in which workers wake, and data moves between the caches
    TRIAL_CALLS = 16
    ROUND_CALLS = 1000

cdef struct Pace:
    int call  # in this round, which begins with a trial of each way
    bint is_alone
    double seconds[2]


cdef inline bint is_on_trial(const Pace* pace) noexcept:
    return pace.call < 2 * TRIAL_CALLS


cdef inline void count_call(Pace* pace, double seconds) noexcept:
    if is_on_trial(pace) and pace.call % TRIAL_CALLS >= WARMING_CALLS:
        pace.seconds[pace.is_alone] += seconds
    pace.call = (pace.call + 1) % ROUND_CALLS
    if pace.call == TRIAL_CALLS:
        pace.is_alone = not pace.is_alone
    elif pace.call == 2 * TRIAL_CALLS:
        pace.is_alone = pace.seconds[1] < pace.seconds[0]
        pace.seconds[0] = pace.seconds[1] = 0
