# The programs that the chain kernel runs.

cdef enum:
    NOWHERE = 255
    CHAIN_SLOTS = 64  # for values that are needed again later

# With x for the accumulator, and a and b for a link's sources:
cdef enum Operation:
    NOTHING, LOAD_FLAGS, STORE_FLAGS
    ADD, SUBTRACT, MULTIPLY, DIVIDE, MAXIMUM, MINIMUM  # x + a, and so on
    SUBTRACT_FROM, DIVIDE_INTO  # a - x, a / x
    LESS, GREATER, LESS_EQUAL, GREATER_EQUAL, EQUAL, NOT_EQUAL, AND, OR
    NOT, TO_NUMBER, NEGATIVE, ABSOLUTE, SQUARE, RELU, CALL
    SELECT, KEEP_WHERE, CLIP  # where(x, a, b), where(a, x, b), clip(x, a, b)
    TIMES_PLUS, TIMES_MINUS, TIMES_FROM  # x*a + b, x*a - b, b - x*a
    PLUS_PRODUCT, FROM_PRODUCT, MINUS_PRODUCT  # x + a*b, a*b - x, x - a*b

# An operand, or if that is one past the last possible, a slot.
cdef struct Source:
    unsigned char operand, slot

# Load `first` into the accumulator, apply the operation and store it in `result`.
cdef struct Link:
    unsigned char code
    unsigned char is_last
    Source first, a, b, result
    void (*function)(char* out, const char* x, int vectors) noexcept nogil
