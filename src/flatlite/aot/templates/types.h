/* The types of the tables in description.h, which flatlite writes for each model. All offsets are in bytes. */

#include <math.h>

#ifdef _WIN32
#define INTERNAL
#else
#define INTERNAL __attribute__((visibility("hidden")))
#endif

/* A function of generated code, which takes the address of its arguments. */
typedef int64_t (*kernel)(int64_t *);

/* A graph's tensors are the next so many of TENSORS: first its inputs, and then its outputs. */
struct graph {
    const char *key;
    size_t input_count;
    size_t output_count;
};

/* A piece of an instance's memory that has first values. */
struct span {
    size_t offset;
    size_t size;
    int64_t source; /* their offset in the constants, or -1 for zeros */
};

/* The message for a call that can fail. The number that was at fault goes between its parts, if it has two. */
struct fault {
    size_t call;
    const char *before;
    const char *after;
};

/* The model's code and data for one target. */
struct variant {
    const char *target;
    size_t probe_count;
    const struct probe *probes; /* the CPU must pass all */

    kernel entry;  /* runs a table of instructions */
    kernel worker; /* helps the entry function, until it has been idle for a while */
    const kernel *kernels;

    size_t instance_bytes;
    size_t word_count; /* of the table, which lies at the start of an instance's memory */
    size_t numbers;    /* in the constants: an int64_t for each word */
    size_t bases;      /* in the constants: a byte for each word, which says what to add to its number */

    const size_t *tables;  /* for each graph, its first instruction */
    const size_t *tensors; /* for each of TENSORS, its data */
    size_t span_count;
    const struct span *spans;
    size_t fault_count;
    const struct fault *faults;
    int forks; /* whether any instruction uses several threads */
};
